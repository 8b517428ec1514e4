import contextlib
import io
import json
from itertools import pairwise

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from object_detection_vl import Boxes, InputError, open_source, parse, score
from object_detection_vl.dialects import ParseResult
from object_detection_vl.registries import REWARDS
from object_detection_vl.scoring.blind_baselines import build_blind_predictions
from object_detection_vl.scoring.error_analysis import ErrorType, classify_errors
from support.reference import compute_reference_geometry, jitter_boxes, sample_boxes

LABELS = ("window", " Window", "fire_exit", "fire exit", "door")


def score_boxes(predictions, ground_truth, reward="smooth"):
    return score(ParseResult(predictions), ground_truth, reward)


def iterate_cases(seed, count=150, labels=LABELS):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        ground_truth = sample_boxes(rng, rng.integers(1, 12), labels)
        jittered = jitter_boxes(
            rng, ground_truth.select(rng.integers(len(ground_truth), size=rng.integers(1, 14))), rng.uniform(0, 0.4)
        )
        yield (
            rng,
            Boxes.from_xyxy(jittered.xyxy, [rng.choice(labels) if rng.random() < 0.2 else n for n in jittered.labels]),
            ground_truth,
        )


@pytest.mark.parametrize("reward", REWARDS)
def test_moving_away_never_helps(reward):
    rng = np.random.default_rng(1)
    for _ in range(50):
        ground_truth = sample_boxes(rng, 1)
        direction = np.tile(rng.normal(size=2), 2)
        moved = [ground_truth.xyxy + direction * step for step in range(0, 400, 8)]
        path = [
            score_boxes(Boxes.from_xyxy(xyxy, ground_truth.labels), ground_truth, reward).geometry
            for xyxy in moved
            if xyxy.min() >= 0 and xyxy.max() <= 1000
        ]
        assert (np.diff(path) <= 1e-12).all()


def test_smooth_reward_and_metrics_match_worked_example():
    ground_truth = Boxes.from_xyxy([[0, 0, 100, 100], [500, 500, 600, 600]], ["window", "door"])
    predictions = Boxes.from_xyxy([[0, 0, 100, 80], [0, 0, 100, 80], [700, 500, 800, 600]], ["window"] * 3)
    result = score_boxes(predictions, ground_truth)
    assert result.geometry == pytest.approx((0.8 * 0.8 + 0.2 + 0.8 * 0.1 * np.exp(-1) + 0.2 * 0.3) / 3)
    assert result.metrics == pytest.approx(
        {"precision": 1 / 3, "recall": 0.5, "f1": 0.4, "f1_50_95": 0.28, "mean_iou": 0.8}
        | {"count_error": 1, "duplicates": 1, "clean": 1, "truncated": 0}
    )
    assert (
        score(ParseResult(predictions), ground_truth, format_weight=0, geometry_weight=2).total == 2 * result.geometry
    )


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize(
    ("reply", "has_ground_truth", "format", "geometry"),
    [
        ("[]", False, 1, 1),
        ("[]", True, 1, 0),
        ("None: []", False, 0.5, 1),
        ("There are no windows, so the answer is [].", True, 0.5, 0),
        ("Maybe []. Wait, no", False, 0, 0),
        ("There are none.", False, 0, 0),
        ('[{"bbox_2d": [1, 1, 9, 9], "label": "window"}]', False, 1, 0),
        ('Here: [{"bbox_2d": [1, 1, 9, 9], "label": "window"}]', True, 0.5, 1),
    ],
)
def test_empty_and_unclean_answers(reward, reply, has_ground_truth, format, geometry):
    result = score(
        parse(reply, ["window"]), Boxes.from_xyxy([[1, 1, 9, 9]], ["window"]) if has_ground_truth else Boxes(), reward
    )
    assert (result.format, result.geometry, result.metrics["f1"]) == pytest.approx((format, geometry, geometry))


def test_box_on_ignore_region_is_not_scored():
    person = {"bbox_2d": [10, 10, 50, 90], "label": "person"}
    crowd = {"bbox_2d": [0, 0, 500, 500], "label": "person"}
    ground_truth = Boxes.from_records([person, {**crowd, "ignore": True}])
    inside = {"bbox_2d": [200, 200, 250, 300], "label": "person"}

    def compute_total(*records):
        return score(parse(json.dumps(records)), ground_truth).total

    assert ground_truth.to_records() == [person]
    assert compute_total(person, inside, crowd) == pytest.approx(1)
    assert compute_total(inside) == compute_total() == 0.2
    assert (
        compute_total(person, {**inside, "label": "dog"})
        == compute_total(person, {**inside, "bbox_2d": [600, 600, 700, 700]})
        < 0.7
    )


def test_an_ignore_region_gives_no_free_guesses_at_the_objects_inside_it():
    person = {"bbox_2d": [113, 127, 218, 231], "label": "person"}
    crowded = Boxes.from_records([person, {"bbox_2d": [0, 0, 600, 600], "label": "person", "ignore": True}])
    grid = Boxes.from_xyxy(
        [[x, y, x + 100, y + 100] for x in range(0, 500, 25) for y in range(0, 500, 25)], ["person"] * 400
    )
    assert score_boxes(grid, crowded, "soft_f1").geometry < 0.1
    assert score_boxes(Boxes.from_records([person] * 3), crowded, "soft_f1").geometry == pytest.approx(0.5)
    neighbor = {"bbox_2d": [160, 127, 265, 231], "label": "person"}
    overlapping = Boxes.from_records([person, {**neighbor, "ignore": True}])
    assert score_boxes(Boxes.from_records([person, neighbor]), overlapping, "soft_f1").geometry == pytest.approx(1)


def test_soft_f1_penalizes_blind_and_padded_answers():
    source = open_source("facades")
    rng = np.random.default_rng(2)
    ground_truths = [boxes for index in range(40) if (boxes := source[index].boxes)]
    rewards_by_strategy = {}
    for ground_truth, other_ground_truth in pairwise(ground_truths):
        for name, answer in build_blind_predictions(ground_truth, other_ground_truth).items():
            rewards_by_strategy.setdefault(name, []).append(score_boxes(answer, ground_truth, "soft_f1").geometry)
        for count in {1, len(ground_truth) // 2 or 1, len(ground_truth)}:
            partial_answer = jitter_boxes(rng, ground_truth.select(slice(count)), 0.03)
            center = np.tile((ground_truth.xyxy[-1, :2] + ground_truth.xyxy[-1, 2:]) / 2, 2)
            for padding in (partial_answer.xyxy[0], center + np.array([-1, -1, 1, 1])):
                padded = Boxes.from_xyxy([*partial_answer.xyxy, padding], ["window"] * (count + 1))
                assert (
                    score_boxes(padded, ground_truth, "soft_f1").geometry
                    < score_boxes(partial_answer, ground_truth, "soft_f1").geometry
                )
    assert max(np.median(values) for values in rewards_by_strategy.values()) <= 0.05


def count_coco_true_positives(predictions, ground_truth):
    def build_coco(boxes):
        coco = COCO()
        annotations = [
            {
                "id": n,
                "image_id": 1,
                "category_id": 1,
                "bbox": [x, y, x2 - x, y2 - y],
                "area": 1,
                "iscrowd": 0,
                "score": 1,
            }
            for n, (x, y, x2, y2) in enumerate(boxes.xyxy.tolist(), 1)
        ]
        coco.dataset = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": annotations}
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(build_coco(ground_truth), build_coco(predictions), "bbox")
        evaluation.evaluate()
    return (evaluation.evalImgs[0]["dtMatches"] > 0).sum(axis=1)


def test_precision_and_recall_agree_with_pycocotools():
    for _, predictions, ground_truth in iterate_cases(3, labels=("window",)):
        true_positives = count_coco_true_positives(predictions, ground_truth)
        metrics = score_boxes(predictions, ground_truth).metrics
        assert (metrics["precision"], metrics["recall"]) == pytest.approx(
            (true_positives[0] / len(predictions), true_positives[0] / len(ground_truth))
        )
        assert metrics["f1_50_95"] == pytest.approx(2 * true_positives.mean() / (len(predictions) + len(ground_truth)))


def test_optimal_matching_finds_more_than_greedy_matching():
    ground_truth = Boxes.from_xyxy([[100, 0, 200, 100], [140, 0, 240, 100]], ["window"] * 2)
    predictions = Boxes.from_xyxy([[115, 0, 215, 100], [80, 0, 180, 100]], ["window"] * 2)
    assert count_coco_true_positives(predictions, ground_truth)[0] == 1
    assert score_boxes(predictions, ground_truth).metrics["recall"] == 1


def test_invalid_argument_is_named():
    with pytest.raises(InputError, match="Unknown reward 'iou'"):
        score(parse("[]"), Boxes(), "iou")
    for record in (
        {"bbox_2d": [1, 2, 3], "label": "a"},
        {"bbox_2d": [9, 2, 3, 4], "label": "a"},
        {"bbox_2d": [1, 2, 3, 4]},
    ):
        with pytest.raises(InputError, match="bbox_2d"):
            Boxes.from_records([record])


@pytest.mark.parametrize("reward", REWARDS)
def test_reward_is_bounded_and_is_one_for_the_ground_truth(reward):
    for _, predictions, ground_truth in iterate_cases(0):
        assert 0 <= score_boxes(predictions, ground_truth, reward).geometry <= 1
        assert score_boxes(ground_truth, ground_truth, reward).total == pytest.approx(1)


@pytest.mark.parametrize("reward", REWARDS)
def test_reward_is_permutation_invariant(reward):
    for rng, predictions, ground_truth in iterate_cases(0):
        expected = score_boxes(predictions, ground_truth, reward)
        actual = score_boxes(
            *(boxes.select(rng.permutation(len(boxes))) for boxes in (predictions, ground_truth)), reward
        )
        assert actual.geometry == pytest.approx(expected.geometry)
        assert actual.metrics["f1_50_95"] == pytest.approx(expected.metrics["f1_50_95"])


@pytest.mark.parametrize("reward", REWARDS)
def test_reward_matches_reference(reward):
    for _, predictions, ground_truth in iterate_cases(0):
        expected = compute_reference_geometry(reward, predictions.to_records(), ground_truth.to_records())
        assert score_boxes(predictions, ground_truth, reward).total == pytest.approx(0.2 + 0.8 * expected)


def test_blind_grid_in_an_ignore_region_scores_below_one_exact_box():
    rng = np.random.default_rng(5)
    region = Boxes.from_xyxy([0, 0, 1000, 1000], ["person"])
    for side in (50, 100, 125, 200):
        xyxy = [[x, y, x + side, y + side] for x in range(0, 1000, side) for y in range(0, 1000, side)]
        grid = Boxes.from_xyxy(xyxy, ["person"] * len(xyxy))
        differences = []
        for _ in range(50):
            people = sample_boxes(rng, 3, ("person",), (80, 130))
            ground_truth = Boxes.from_xyxy(people.xyxy, people.labels, region)
            differences.append(
                score_boxes(people.select([0]), ground_truth).total - score_boxes(grid, ground_truth).total
            )
        assert np.mean(differences) > 0.1 and np.mean(np.array(differences) > 0) > 0.95


def test_ignored_predictions_keep_their_indices():
    ground_truth = Boxes.from_xyxy([0, 0, 50, 50], ["a"], Boxes.from_xyxy([500, 500, 900, 900], ["a"]))
    result = score_boxes(Boxes.from_xyxy([[600, 600, 650, 650], [0, 0, 50, 50]], ["a", "a"]), ground_truth)
    assert result.is_ignored.tolist() == [True, False]
    assert result.scored_indices[result.matches.assignment.rows].tolist() == [1]


def test_error_types_account_for_all_lost_f1():
    for _, predictions, ground_truth in iterate_cases(4):
        result = score_boxes(predictions, ground_truth)
        entries = [entry for side in classify_errors(result) for entry in side]
        assert entries.count(None) / len(entries) == pytest.approx(result.metrics["f1"])


def test_each_error_type_is_recognized():
    ground_truth = Boxes.from_xyxy([[x, 0, x + 100, 100] for x in (0, 200, 400, 600)], ["a"] * 4)
    xyxy = [[0, 0, 100, 100], [0, 0, 100, 90], [200, 0, 300, 100], [400, 0, 430, 100], [0, 500, 9, 509]]
    analysis = classify_errors(score_boxes(Boxes.from_xyxy(xyxy, list("aabaa")), ground_truth))
    near_misses = [ErrorType.CLASSIFICATION, ErrorType.LOCALIZATION]
    assert analysis.predictions == [None, ErrorType.DUPLICATE, *near_misses, ErrorType.FALSE_POSITIVE]
    assert analysis.ground_truth == [None, *near_misses, ErrorType.FALSE_NEGATIVE]
    assert set(classify_errors(score(parse('[{"bbox_2d": [1'), ground_truth)).ground_truth) == {ErrorType.TRUNCATED}
    assert set(classify_errors(score(parse("Sorry."), ground_truth)).ground_truth) == {ErrorType.UNPARSABLE}
