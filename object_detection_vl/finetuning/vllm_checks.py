"""Keep vLLM's prompts and weights equal to the trainer's, and stop the run if they are not."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from object_detection_vl.errors import InputError

MAX_CONSECUTIVE_MISMATCHES = 3
_BFLOAT16_DROPPED_BITS = 16


class SamplerMismatchError(InputError):
    """The sampler and the trainer compute different distributions, so the gradients would be wrong."""


@dataclass
class LogprobMonitor:
    """Raises if the mean log-probability difference exceeds `limit` in three consecutive steps."""

    limit: float
    mismatch_count: int = 0

    def check_difference(self, difference: float) -> None:
        """Record one step's difference."""
        self.mismatch_count = 0 if difference <= self.limit else self.mismatch_count + 1
        if self.mismatch_count >= MAX_CONSECUTIVE_MISMATCHES:
            raise SamplerMismatchError(
                f"vLLM's log-probabilities differ from the trainer's by {difference:.2f} per token, over "
                f"--grpo.max-logprob-difference {self.limit} for {self.mismatch_count} steps. It serves other "
                "weights, or was started without --logprobs-mode processed_logprobs."
            )


def check_prompt_tokens(trainer_prompts: Sequence[Sequence[int]], sampler_prompts: Sequence[Sequence[int]]) -> None:
    """Raise unless vLLM expanded each prompt to the same tokens as the trainer's processor."""
    for trainer_tokens, sampler_tokens in zip(trainer_prompts, sampler_prompts, strict=True):
        if list(trainer_tokens) != list(sampler_tokens):
            raise SamplerMismatchError(
                f"vLLM's prompt has {len(sampler_tokens)} tokens and the trainer's has {len(trainer_tokens)}, or they "
                "differ. Give both the same model and processor, or use --generation transformers."
            )


def round_stochastically(weight: torch.Tensor) -> torch.Tensor:
    """Round a float32 tensor to bfloat16 without bias.

    Rounding to the nearest value discards any update under half a unit in the last place, which early in training is
    most of a LoRA update. This keeps the whole update in expectation. The noise is the same in every call.
    """
    generator = torch.Generator(weight.device).manual_seed(0)
    noise = torch.randint(
        2**_BFLOAT16_DROPPED_BITS, weight.shape, generator=generator, device=weight.device, dtype=torch.int32
    )
    bits = (weight.contiguous().view(torch.int32) + noise) & -(2**_BFLOAT16_DROPPED_BITS)
    return bits.view(torch.float32).to(torch.bfloat16)
