"""Box advantages reach the sampled tokens of their boxes, on a byte-level tokenizer."""

import pytest
import torch
from training.tiny_families import create_qwen3_vl

from object_detection_vl import Boxes
from object_detection_vl.finetuning.config import GrpoOptions
from object_detection_vl.finetuning.token_advantages import compute_token_advantages
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.registries import DIALECTS
from object_detection_vl.trainers.trl import Reward
from support.keys import build_key

LABEL = "fenêtre 窗"
TRUE_BOX = f'{{"bbox_2d": [100, 100, 300, 300], "label": "{LABEL}"}}'
FALSE_BOX = f'{{"bbox_2d": [777, 777, 999, 999], "label": "{LABEL}"}}'
GROUND_TRUTH = Boxes.from_xyxy([[100, 100, 300, 300]], [LABEL])


@pytest.fixture(scope="module")
def codec():
    return ChatCodec(create_qwen3_vl()[0])


def compute_advantages(codec, completions, dialect="qwen3", coordinate_weight=0.0, continuation_weight=0.0):
    """Return the token advantages of the first completion, with a reply advantage of 0."""
    rows = [torch.tensor(token_ids) for token_ids in completions]
    batch = {
        "completion_ids": torch.nn.utils.rnn.pad_sequence(rows, batch_first=True),
        "completion_mask": torch.nn.utils.rnn.pad_sequence(list(map(torch.ones_like, rows)), batch_first=True),
        "advantages": torch.zeros(len(rows)),
    }
    keys = [build_key(GROUND_TRUTH.to_records(), [LABEL], dialect, (64, 64)).to_json()] * len(rows)
    options = GrpoOptions(coordinate_weight=coordinate_weight, continuation_weight=continuation_weight)
    return compute_token_advantages(batch, keys, codec, Reward(), len(rows), options)[0, : len(rows[0])]


def decode_selected(codec, token_ids, mask):
    return codec.processor.decode(torch.tensor(token_ids)[mask])


@pytest.mark.parametrize(
    ("reply", "is_truncated"),
    [
        (f"[{TRUE_BOX}, {FALSE_BOX}]", False),
        (f"Voilà 🙂\n```json\n[\n\t{TRUE_BOX},\n\t{FALSE_BOX}\n]\n```", False),
        (f'[{TRUE_BOX}, {FALSE_BOX}, {{"bbox_2d": [12, 3', True),
        (f'[{TRUE_BOX} {{"bbox_2d": "?"}} {FALSE_BOX},]', False),
        (f"<think>[{FALSE_BOX}]</think>[{TRUE_BOX}, {FALSE_BOX}]", False),
    ],
    ids=["clean", "fenced", "truncated", "unclean", "reasoning"],
)
@pytest.mark.parametrize("is_canonical", [True, False], ids=["canonical", "by_character"])
def test_each_box_advantage_lands_on_that_box(codec, reply, is_truncated, is_canonical):
    pieces = [reply] if is_canonical else reply  # A policy may sample tokens that the tokenizer would not produce.
    token_ids = [token for piece in pieces for token in codec.encode_answer(piece)[:-1]]
    if not is_truncated:
        token_ids.append(codec.end_of_turn_id)
    advantages = compute_advantages(codec, [token_ids, codec.encode_answer("[]")])
    for mask, box in ((advantages > 0, TRUE_BOX), (advantages < 0, FALSE_BOX)):
        text = decode_selected(codec, token_ids, mask)
        # The parser's span is the whole object in a plain array, and its coordinates in any other reply.
        assert box[box.index("[") + 1 : box.index("]")] in text
        assert text in box


@pytest.mark.parametrize("dialect", ["qwen3", "compact"])
def test_continuation_advantage_lands_on_the_separator_before_a_false_box(codec, dialect):
    boxes = Boxes.from_xyxy([*GROUND_TRUTH.xyxy, [900, 900, 950, 950]], [LABEL] * (len(GROUND_TRUTH) + 1))
    completions = list(map(codec.encode_answer, [DIALECTS[dialect].format_answer(boxes, [LABEL]), "[]"]))
    weighted = compute_advantages(codec, completions, dialect, continuation_weight=1.0)
    text = decode_selected(codec, completions[0], weighted < compute_advantages(codec, completions, dialect))
    assert text.strip('"{}[] ') == ","


@pytest.mark.parametrize("dialect", ["qwen3", "gemini", "compact"])
def test_coordinate_advantage_lands_on_the_inaccurate_coordinate(codec, dialect):
    replies = [
        DIALECTS[dialect].format_answer(Boxes.from_xyxy([[100, 100, right, 300]], [LABEL]), [LABEL])
        for right in (345, 300)
    ]
    completions = list(map(codec.encode_answer, replies))
    difference = compute_advantages(codec, completions, dialect, 1.0) - compute_advantages(codec, completions, dialect)
    assert decode_selected(codec, completions[0], difference < 0) == "345"


def test_bytes_of_one_character_share_its_span(codec):
    reply = codec.decode_reply(codec.encode_answer("1窗2"))
    assert (reply.text, reply.truncated) == ("1窗2", False)
    assert reply.token_spans == [(0, 1), (1, 2), (1, 2), (1, 2), (2, 3)]


def test_reply_that_is_truncated_inside_a_character_decodes(codec):
    reply = codec.decode_reply(codec.encode_answer("1窗")[:2])
    assert (reply.text, reply.truncated) == ("1", True)
    assert reply.token_spans == [(0, 1), (1, 1)]


def test_special_tokens_are_kept(codec):
    assert codec.decode_reply(codec.encode_answer("<|vision_start|>1")).text == "<|vision_start|>1"


def test_compact_dialect_costs_at_most_20_tokens_for_each_box(codec):
    # As in Qwen's tokenizer, each digit is a token. Here each punctuation mark is too, which is the worst case.
    boxes = Boxes.from_xyxy([[100, 200, 300, 400]] * 10, ["window"] * 10)
    assert len(codec.encode_answer(DIALECTS["compact"].format_answer(boxes, ["window"]))) <= 20 * len(boxes)
