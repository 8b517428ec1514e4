import json
import math
from pathlib import Path

import pytest

from object_detection_vl import Boxes, parse, score
from object_detection_vl.config import RewardConfig
from object_detection_vl.errors import InputError, RewardError
from support import keys

BOX = [10, 10, 200, 200]
GROUND_TRUTH = Boxes.from_xyxy(BOX, ["window"])


def format_reply(*labels):
    return json.dumps(
        [{"bbox_2d": [value + 300 * index for value in BOX], "label": label} for index, label in enumerate(labels)]
    )


def build_key(*labels, **fields):
    return keys.build_key(json.loads(format_reply(*labels)), ["window"], "qwen3", (640, 480), **fields)


def test_callable_and_import_path_replace_the_geometry_reward():
    Path("rewards.py").write_text("def count(predictions, ground_truth): return len(predictions) / 4")
    for reward in (lambda predictions, ground_truth: len(predictions) / 4, "rewards.py:count"):
        result = score(parse(format_reply("a", "b")), GROUND_TRUTH, reward)
        assert (result.geometry, result.total) == pytest.approx((0.5, 0.6))


def test_two_lambdas_stay_distinct_in_configs():
    configs = [RewardConfig(reward=lambda *_, value=value: value) for value in (0.25, 0.75)]
    assert [build_key("window").score("[]", config).geometry for config in configs] == [0.25, 0.75]


@pytest.mark.parametrize("compute_value", [lambda: 1 / 0, lambda: math.nan, lambda: None, lambda: "1"])
def test_failing_reward_raises_with_its_name(compute_value):
    def broken_reward(predictions, ground_truth):
        return compute_value()

    with pytest.raises(RewardError, match="broken_reward"):
        score(parse("[]"), GROUND_TRUTH, broken_reward)


def test_missing_reward_is_rejected_by_the_config():
    with pytest.raises(InputError, match=r"absent\.py"):
        RewardConfig.from_options({"reward": "absent.py:reward"})


def test_shortened_caption_is_a_true_positive_with_partial_credit():
    key = build_key("the red car by a tree", has_captions=True)
    result = key.score(format_reply("red car"), RewardConfig(reward="soft_f1"))
    assert result.metrics["f1"] == 1
    assert result.geometry == pytest.approx(2 / 3)
    assert key.score(format_reply("blue bus")).metrics["f1"] == 0


def test_label_similarity_replaces_token_f1_in_the_reward():
    config = RewardConfig(reward="soft_f1", label_similarity=lambda predicted, expected: 0.9)
    assert build_key("red car", has_captions=True).score(format_reply("automobile"), config).geometry == pytest.approx(
        0.9
    )


def test_query_compares_labels_only_if_its_objects_differ():
    assert build_key("window", query="the left one").score(format_reply("anything")).total == pytest.approx(1)
    assert build_key("cat", "dog", query="the pets").score(format_reply("dog", "cat")).metrics["f1"] == 0


def test_key_without_a_query_serializes_as_version_1():
    assert list(json.loads(build_key("window").to_json())) == ["truth", "categories", "dialect", "image_size"]


@pytest.mark.parametrize("value", [35, -0.5])
def test_label_similarity_outside_0_to_1_raises(value):
    config = RewardConfig(label_similarity=lambda predicted, expected: value)
    with pytest.raises(RewardError, match="0 to 1"):
        build_key("red car", has_captions=True).score(format_reply("automobile"), config)
