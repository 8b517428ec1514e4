"""Properties of the box and token advantages, on random groups of replies."""

import numpy as np
import pytest

from object_detection_vl import Boxes
from object_detection_vl.config import RewardConfig
from object_detection_vl.registries import DIALECTS, REWARDS
from object_detection_vl.scoring.advantages import assign_token_advantages, compute_box_advantages, get_box_outcomes
from support.keys import build_key

GROUND_TRUTH = np.array([[left, top, left + 100, top + 100] for top in (100, 400) for left in (100, 400, 700)])
KEY = build_key(Boxes.from_xyxy(GROUND_TRUTH, ["window"] * 6).to_records(), ["window"], "qwen3", (640, 640))
FALSE_BOX = np.array([100, 800, 200, 900])
GROUP_COUNT = 40
each_reward = pytest.mark.parametrize("reward", REWARDS)


def format_reply(rows):
    return DIALECTS["qwen3"].format_answer(Boxes.from_xyxy(np.reshape(rows, (-1, 4)), ["window"] * len(rows)), ())


def score_group(replies, reward="soft_f1"):
    return [KEY.score(format_reply(rows), RewardConfig(reward=reward)) for rows in replies]


def compute_advantages(replies, reward="soft_f1"):
    return compute_box_advantages([get_box_outcomes(result) for result in score_group(replies, reward)])


def sample_correct_boxes(rng):
    """Return a random subset of the ground truth, moved so little that each box keeps an IoU above 0.5."""
    selected = rng.permutation(GROUND_TRUTH)[: rng.integers(1, 7)]
    return list(selected + rng.integers(-10, 11, selected.shape))


def sample_other_replies(rng):
    return [sample_correct_boxes(rng) + [FALSE_BOX] * rng.integers(3) for _ in range(rng.integers(1, 6))]


@each_reward
def test_false_and_padded_boxes_never_get_more_than_a_correct_box_of_the_same_reply(reward):
    rng = np.random.default_rng(0)
    for _ in range(GROUP_COUNT):
        correct = sample_correct_boxes(rng)
        # The first of these overlaps an object that the whole group may have missed.
        incorrect = [rng.choice(GROUND_TRUTH) + 60, *[FALSE_BOX] * rng.integers(6)]
        advantages = compute_advantages([correct + incorrect, *sample_other_replies(rng)], reward)[0].boxes
        assert advantages[len(correct) :].max() <= advantages[: len(correct)].min()


@each_reward
def test_duplicate_never_gets_more_than_a_correct_box_of_the_same_reply(reward):
    rng = np.random.default_rng(1)
    for _ in range(GROUP_COUNT):
        correct = sample_correct_boxes(rng)
        advantages = compute_advantages([[*correct, correct[0]], *sample_other_replies(rng)], reward)[0].boxes
        assert min(advantages[0], advantages[-1]) == advantages.min()


@each_reward
def test_advantages_do_not_depend_on_the_order_of_boxes_or_replies(reward):
    rng = np.random.default_rng(2)
    for _ in range(GROUP_COUNT):
        replies = [sample_correct_boxes(rng) for _ in range(4)]
        expected = compute_advantages(replies, reward)
        actual = compute_advantages([rows[::-1] for rows in replies[::-1]], reward)[::-1]
        for first, second in zip(actual, expected):
            np.testing.assert_allclose(first.boxes[::-1], second.boxes, atol=1e-9)
            np.testing.assert_allclose(first.coordinates[::-1], second.coordinates, atol=1e-9)


@pytest.mark.parametrize("reward", ["smooth", "soft_f1"])
def test_stopping_early_is_not_rewarded(reward):
    rng = np.random.default_rng(3)
    for _ in range(GROUP_COUNT):
        complete = list(GROUND_TRUTH + rng.integers(-10, 11, GROUND_TRUTH.shape))
        replies = [complete, complete[: rng.integers(6)]]
        totals = np.array([result.total for result in score_group(replies, reward)])
        reply_advantages = (totals - totals.mean()) / totals.std()
        long, short = map(assign_to_characters, replies, compute_advantages(replies, reward), reply_advantages)
        decision_index = len(short) - 1  # The short reply closes the list here, and the long one continues.
        assert short[decision_index] < 0 < long[decision_index]
        assert (short[:decision_index] <= long[:decision_index]).all()


def assign_to_characters(rows, advantages, reply_advantage, coordinate_weight=0.0):
    reply = format_reply(rows)
    token_spans = [(index, index + 1) for index in range(len(reply))]
    weights = {"reply_weight": 0.5, "coordinate_weight": coordinate_weight, "continuation_weight": 3.0}
    return assign_token_advantages(token_spans, KEY.score(reply), advantages, reply_advantage, **weights)


def test_box_tokens_get_the_box_advantage_and_other_tokens_the_reply_advantage():
    rows = [GROUND_TRUTH[0]]
    advantages = compute_advantages([rows, []])[0]
    values = assign_to_characters(rows, advantages, reply_advantage=2.0)
    assert values[[0, -1]].tolist() == [2.0, 2.0]
    assert values[1:-1] == pytest.approx(advantages.boxes[0] + 0.5 * 2.0)


@each_reward
def test_continuing_is_penalized_only_after_the_last_box_on_an_object(reward):
    rng = np.random.default_rng(4)
    for _ in range(GROUP_COUNT):
        found = sample_correct_boxes(rng)
        found.insert(rng.integers(len(found)), FALSE_BOX)
        padding = [FALSE_BOX] * rng.integers(1, 4)
        advantages = compute_advantages([found + padding, *sample_other_replies(rng)], reward)[0]
        assert advantages.continuations.tolist() == [1] * len(found) + [-1] * len(padding)


def test_continuing_with_an_inaccurate_box_is_neutral():
    left, top, right, bottom = GROUND_TRUTH[1]
    inaccurate = np.array([left, top, left + (right - left) // 4, bottom])
    assert compute_advantages([[GROUND_TRUTH[0], inaccurate], []])[0].continuations.tolist() == [1, 0]


def test_object_that_other_replies_miss_gets_more_than_one_that_all_find():
    common, rare = compute_advantages([GROUND_TRUTH[:2], GROUND_TRUTH[:1], GROUND_TRUTH[:1]])[0].boxes
    assert common == pytest.approx(0)
    assert rare > 1


def test_only_the_less_accurate_coordinate_gets_a_negative_advantage():
    inaccurate, accurate = compute_advantages([[GROUND_TRUTH[0] + [0, 0, 20, 0]], [GROUND_TRUTH[0]]])
    assert np.sign(inaccurate.coordinates).tolist() == [[0, 0, -1, 0]]
    assert np.sign(accurate.coordinates).tolist() == [[0, 0, 1, 0]]


def test_identical_correct_replies_get_no_advantage():
    for advantages in compute_advantages([GROUND_TRUTH + 5] * 3):
        np.testing.assert_allclose(advantages.boxes, 0, atol=1e-9)
        np.testing.assert_allclose(advantages.coordinates, 0, atol=1e-9)
        np.testing.assert_allclose(advantages.continuations, 0, atol=1e-9)


def test_group_without_boxes_has_empty_advantages():
    assert [advantages.coordinates.shape for advantages in compute_advantages([[], []])] == [(0, 4), (0, 4)]


def test_coordinates_keep_their_credit_if_the_label_has_a_digit():
    key = build_key([{"bbox_2d": [100, 100, 200, 200], "label": "car 2"}], ["car 2"], "qwen3", (64, 64))
    replies = [key.format_answer().replace("200]", f"{bottom}]") for bottom in (230, 200)]
    advantages = compute_box_advantages([get_box_outcomes(key.score(reply)) for reply in replies])[0]
    spans = [(index, index + 1) for index in range(len(replies[0]))]
    weights = {"reply_weight": 0, "coordinate_weight": 1, "continuation_weight": 0}
    values = assign_token_advantages(spans, key.score(replies[0]), advantages, 0, **weights)
    assert "".join(np.array(list(replies[0]))[values < advantages.boxes[0]]) == "230"
