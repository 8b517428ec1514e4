"""Compute the per-token advantages of a batch, whose groups may span several processes."""

from collections.abc import Sequence
from itertools import batched

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from object_detection_vl.finetuning.config import GrpoOptions
from object_detection_vl.finetuning.micro_batches import Batch
from object_detection_vl.models.codec import ChatCodec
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
    replies = [codec.decode_reply(token_ids[:length]) for token_ids, length in completions]
    scores = reward.compute_scores(
        [reply.text for reply in replies], answer_keys, [reply.truncated for reply in replies]
    )
    outcomes = gather_object([get_box_outcomes(result) for result in scores])
    all_advantages = [item for group in batched(outcomes, group_size) for item in compute_box_advantages(group)]
    first_row = PartialState().process_index * len(scores)
    token_advantages = batch["advantages"].cpu()[:, None].repeat(1, batch["completion_ids"].size(1))
    for index, (reply, result) in enumerate(zip(replies, scores)):
        values = assign_token_advantages(
            reply.token_spans,
            result,
            all_advantages[first_row + index],
            reply_advantages[index],
            reply_weight=options.reply_weight,
            coordinate_weight=options.coordinate_weight,
            continuation_weight=options.continuation_weight,
        )
        token_advantages[index, : len(values)] = torch.from_numpy(values)
    return token_advantages.to(batch["advantages"])
