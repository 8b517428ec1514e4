"""Token limits that follow the data, and token budgets that follow the free memory."""

import json
from dataclasses import dataclass

import numpy as np

from object_detection_vl.evaluation.example import Example
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.memory import get_usable_memory
from object_detection_vl.models.types import Model, Tokenizer
from object_detection_vl.scoring import AnswerKey

_LIMIT_HEADROOM = 1.15
_SPARE_TOKENS = 16
_LOOP_FACTOR = 2
_LOOP_SPARE_TOKENS = 64
_TOKENS_PER_CATEGORY = 8
_PROMPT_SPARE_TOKENS = 64
_MAX_CPU_TOKEN_BUDGET = 4096
# Values that one decoder layer saves for the backward pass, for each token, in units of the two sizes.
_HIDDEN_ACTIVATIONS = 20
_INTERMEDIATE_ACTIVATIONS = 5


def count_answer_tokens(tokenizer: Tokenizer, answer: str) -> int:
    """Return the length of a ground-truth `answer`. A JSON array is counted as Qwen writes it, one box to a line."""
    layouts = [answer]
    if answer.startswith("[{"):
        lines = (f"\t{json.dumps(box, ensure_ascii=False)}" for box in json.loads(answer))
        layouts.append("```json\n[\n" + ",\n".join(lines) + "\n]\n```")
    return max(map(len, tokenizer(layouts, add_special_tokens=False)["input_ids"])) + 1


def compute_reply_limit(longest_answer_length: int) -> int:
    """Return a limit that fits the longest ground-truth answer, with headroom."""
    return round(longest_answer_length * _LIMIT_HEADROOM) + _SPARE_TOKENS


def compute_loop_limit(answer_length: int) -> int:
    """Return the length past which a reply, whose ground truth has `answer_length` tokens, is treated as a loop."""
    return _LOOP_FACTOR * answer_length + _LOOP_SPARE_TOKENS


def compute_prompt_limit(codec: ChatCodec, example: Example, image_size: int) -> int:
    """Return the prompt length for the largest possible image, with room for a longer list of categories."""
    largest_image = example.prompt.image.resize((image_size, image_size))
    token_count = codec.encode_prompts([example.prompt.to_template_messages()], [largest_image])["input_ids"].size(1)
    return token_count + _TOKENS_PER_CATEGORY * len(example.key.categories) + _PROMPT_SPARE_TOKENS


def compute_token_budget(model: Model) -> int:
    """Return the number of tokens whose activations fit in the free memory, without gradient checkpointing."""
    text = model.config.get_text_config()
    intermediate_size = np.max(getattr(text, "intermediate_size", None) or 4 * text.hidden_size)
    values_per_layer = _HIDDEN_ACTIVATIONS * text.hidden_size + _INTERMEDIATE_ACTIVATIONS * int(intermediate_size)
    budget = get_usable_memory(model.device) // (values_per_layer * text.num_hidden_layers * model.dtype.itemsize)
    return max(1, budget if model.device.type == "cuda" else min(budget, _MAX_CPU_TOKEN_BUDGET))


@dataclass(frozen=True)
class MaxTokenFilter:
    """Accepts a sample whose answer has at most `limit` tokens, so that a correct reply is never truncated."""

    tokenizer: Tokenizer
    limit: int

    def __call__(self, key: AnswerKey) -> bool:
        """Return whether the answer of `key` fits."""
        return count_answer_tokens(self.tokenizer, key.format_answer()) <= self.limit
