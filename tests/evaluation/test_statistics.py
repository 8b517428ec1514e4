import json

import numpy as np
import pytest

from object_detection_vl.evaluation.records import Rollout, Run
from object_detection_vl.evaluation.statistics import bootstrap_statistic, compute_statistics
from object_detection_vl.scoring.error_analysis import ErrorType
from support.keys import build_key

RECORD = {"bbox_2d": [10, 10, 90, 90], "label": "window"}


def build_rollout(sample_id, ground_truth, predictions, **key_fields):
    return Rollout(
        sample_id,
        "",
        key=build_key(ground_truth, ["window"], "qwen3", (64, 64), **key_fields),
        reply=json.dumps(predictions),
    )


def test_constant_empty_answer_has_zero_f1_however_many_images_are_empty():
    rollouts = [build_rollout(str(index), [] if index else [RECORD], []) for index in range(10)]
    statistics = compute_statistics(Run("run", rollouts))
    assert (statistics.f1.value, statistics.counts.recall) == (0, 0)
    assert statistics.get_f1_loss(ErrorType.FALSE_NEGATIVE) == 1


def test_each_sample_has_equal_weight_whatever_its_rollout_count():
    rollouts = [build_rollout("found", [RECORD], [RECORD])] * 3 + [build_rollout("missed", [RECORD], [])]
    assert compute_statistics(Run("run", rollouts)).counts.recall == 0.5


def test_f1_is_grouped_by_query_type():
    rollouts = [
        build_rollout("a", [RECORD], [RECORD], query="the top one", query_type="storey"),
        build_rollout("b", [RECORD], [], query="the round one", query_type="shape"),
    ]
    groups = compute_statistics(Run("run", rollouts)).groups["query type"]
    assert {name: counts.f1 for name, counts in groups.items()} == {"storey": 1, "shape": 0}


def test_bootstrap_interval_matches_the_normal_approximation():
    values = np.random.default_rng(0).normal(0.5, 0.1, 400)
    interval = bootstrap_statistic(values, np.mean)
    assert interval.value == values.mean()
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * 0.1 / 20, rel=0.1)


def test_interval_does_not_depend_on_the_order_of_rollouts():
    rollouts = [build_rollout(str(index), [RECORD], [RECORD] * (index % 3)) for index in range(20)]
    assert compute_statistics(Run("run", rollouts)).f1 == compute_statistics(Run("run", rollouts[::-1])).f1
