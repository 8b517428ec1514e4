"""Compute the per-token advantages of a batch, whose groups may span several processes."""

from collections.abc import Sequence
from itertools import batched

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from object_detection_vl.finetuning.config import GrpoOptions
from object_detection_vl.finetuning.micro_batches import Batch
from object_detection_vl.models.generation import ChatCodec
from object_detection_vl.registries import DIALECTS
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.scoring.advantages import assign_token_advantages, compute_box_advantages, get_box_outcomes
from object_detection_vl.trainers.trl import Reward


def compute_token_advantages(
    batch: Batch, answer_keys: Sequence[str], codec: ChatCodec, reward: Reward, group_size: int, options: GrpoOptions
) -> torch.Tensor:
    """Return advantages of shape (B, T) for `batch`, in the order in which TRL sampled it, before it is shuffled.

    The stop token keeps the reply's advantage.
    """
    reply_advantages = batch["advantages"].tolist()
    lengths = batch["completion_mask"].sum(dim=1).tolist()
    completions = zip(batch["completion_ids"].tolist(), lengths)
    decoded_replies = [codec.decode_reply(token_ids[:length]) for token_ids, length in completions]
    replies = [reply for reply, _ in decoded_replies]
    scores = reward.compute_scores(
        [reply.text for reply in replies], answer_keys, [reply.truncated for reply in replies]
    )
    outcomes = gather_object([get_box_outcomes(result) for result in scores])
    all_advantages = [item for group in batched(outcomes, group_size) for item in compute_box_advantages(group)]
    first_row = PartialState().process_index * len(scores)
    token_advantages = batch["advantages"].cpu()[:, None].repeat(1, batch["completion_ids"].size(1))
    for index, ((reply, token_spans), result) in enumerate(zip(decoded_replies, scores)):
        advantages = all_advantages[first_row + index]
        if DIALECTS[AnswerKey.from_json(answer_keys[index]).dialect].y_first:
            advantages = advantages._replace(coordinates=advantages.coordinates[:, [1, 0, 3, 2]])
        box_spans = result.parse_result.find_spans()
        values = assign_token_advantages(
            reply.text,
            token_spans,
            [box_spans[box_index] for box_index in result.scored_indices],
            advantages,
            reply_advantages[index],
            reply_weight=options.reply_weight,
            coordinate_weight=options.coordinate_weight,
            continuation_weight=options.continuation_weight,
        )
        token_advantages[index, : len(values)] = torch.from_numpy(values)
    return token_advantages.to(batch["advantages"])
