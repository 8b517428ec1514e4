"""The decoding loop. It returns log-probabilities, drops finished rows, and verifies a draft in each forward pass."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import BatchFeature

from object_detection_vl.models.drafting import DraftPlanner, TokenHistory
from object_detection_vl.models.image_attention import ImageGrid, record_attention
from object_detection_vl.models.row_cache import wrap_cache
from object_detection_vl.models.types import Model


@dataclass
class DecodedRow:
    """One reply: its tokens with any stop token, and their log-probabilities at temperature 1."""

    history: TokenHistory
    random_values: torch.Tensor | None
    """For sampling, a uniform value for each token. They are drawn in advance, so drafts do not change the reply."""
    grid: ImageGrid | None = None
    attention: list[torch.Tensor] = field(default_factory=list)
    """With a `grid`, the attention on it with which each token but the first was predicted."""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    is_loop: bool = False
    is_finished: bool = False


@dataclass(frozen=True)
class Decoder:
    """Generates at most `max_tokens` tokens for each of `sample_count` replies to a prompt, which share its pass.

    A draft token is accepted only if it is the token that the model selects there, so drafts change no reply.
    """

    model: Model
    planner: DraftPlanner
    has_digit: Callable[[int], bool]
    stop_token_ids: Collection[int]
    max_tokens: int
    sample_count: int = 1
    temperature: float = 0.0
    records_attention: bool = False

    @torch.no_grad()
    def decode_batch(self, inputs: BatchFeature, generator: torch.Generator) -> list[DecodedRow]:
        """Return the replies to the left-padded prompts `inputs`. `generator` is on the CPU."""
        # `generate` computes each family's position IDs and creates its cache, and then calls `_run_prompts`.
        logits, cache, positions = self.model.generate(  # type: ignore[operator]
            **inputs, custom_generate=_run_prompts, do_sample=False, max_new_tokens=self.max_tokens, use_cache=True
        )
        row_cache = wrap_cache(self.model, cache, inputs["attention_mask"])
        if self.sample_count > 1:
            indices = torch.arange(len(logits), device=logits.device).repeat_interleave(self.sample_count)
            row_cache.select_rows(indices)
            logits = logits[indices]
            positions = positions[..., indices, :]
        all_rows = rows = [self._create_row(generator) for _ in logits]
        if self.records_attention and self.sample_count == 1 and row_cache.supports_drafts:
            for row, grid in zip(rows, ImageGrid.find_all(self.model, inputs) or ()):
                row.grid = grid
        self._accept_tokens(rows, logits, [[] for _ in rows])
        while unfinished := [index for index, row in enumerate(rows) if not row.is_finished]:
            if len(unfinished) < len(rows):
                indices = torch.tensor(unfinished, device=logits.device)
                row_cache.select_rows(indices)
                positions = positions[..., indices, :]
                rows = [rows[index] for index in unfinished]
            self._run_pass(rows, row_cache, positions)
        for row in all_rows:
            self.planner.record_reply(row.token_ids)
        return all_rows

    def _create_row(self, generator: torch.Generator) -> DecodedRow:
        random_values = torch.rand(self.max_tokens, generator=generator) if self.temperature else None
        return DecodedRow(TokenHistory(self.has_digit, self.planner.example), random_values)

    def _run_pass(self, rows: list[DecodedRow], row_cache: Any, last_prompt_positions: torch.Tensor) -> None:
        start_time = time.perf_counter()
        proposals = [row.history.propose_draft() if row_cache.supports_drafts else ([], []) for row in rows]
        length = self.planner.choose_length([contexts for _, contexts in proposals])
        drafts = [draft[:length] for draft, _ in proposals]
        # A short draft is padded with its row's last token, whose results are never read.
        token_ids = [
            [row.token_ids[-1], *draft, *row.token_ids[-1:] * (length - len(draft))] for row, draft in zip(rows, drafts)
        ]
        cached_counts = torch.tensor([len(row.token_ids) - 1 for row in rows])
        offsets = cached_counts[:, None] + torch.arange(1, length + 2)
        layers: list[torch.Tensor] = []
        with record_attention(self.model, layers) if rows[0].grid else nullcontext():
            logits = self.model(
                input_ids=torch.tensor(token_ids, device=self.model.device),
                attention_mask=row_cache.prepare_pass(cached_counts, length + 1),
                position_ids=last_prompt_positions + offsets.to(self.model.device),
                cache=row_cache.cache,
                use_cache=True,
            ).logits
        accepted_counts = self._accept_tokens(rows, logits, drafts)
        if layers:
            _append_attention(rows, torch.stack(layers).mean(0))
        self.planner.record_pass(len(rows), length, time.perf_counter() - start_time)
        for (_, contexts), accepted_count in zip(proposals, accepted_counts):
            self.planner.record_draft(contexts[:length], accepted_count)

    def _accept_tokens(self, rows: list[DecodedRow], logits: torch.Tensor, drafts: Sequence[list[int]]) -> list[int]:
        """Extend each row by its selected tokens, up to the first that differs from its draft. Count the others."""
        logits = logits.float()
        selected = self._sample_tokens(rows, logits) if self.temperature else logits.argmax(-1, keepdim=True)
        logprobs = logits.gather(-1, selected)[..., 0] - logits.logsumexp(-1)
        accepted_counts = []
        for row, draft, token_ids, values in zip(rows, drafts, selected[..., 0].tolist(), logprobs.tolist()):
            accepted_count = next((i for i, token_id in enumerate(draft) if token_id != token_ids[i]), len(draft))
            accepted_counts.append(accepted_count)
            for token_id, logprob in zip(token_ids[: accepted_count + 1], values):
                self._append_token(row, token_id, logprob)
                if row.is_finished:
                    break
        return accepted_counts

    def _append_token(self, row: DecodedRow, token_id: int, logprob: float) -> None:
        row.token_ids.append(token_id)
        row.logprobs.append(logprob)
        row.history.extend([token_id])
        row.is_loop = row.history.is_looping()
        row.is_finished = token_id in self.stop_token_ids or row.is_loop or len(row.token_ids) == self.max_tokens

    def _sample_tokens(self, rows: list[DecodedRow], logits: torch.Tensor) -> torch.Tensor:
        """Invert each position's cumulative distribution at that position's random value."""
        values = torch.zeros(logits.shape[:2])
        for index, row in enumerate(rows):
            assert row.random_values is not None
            row_values = row.random_values[len(row.token_ids) :][: logits.size(1)]
            values[index, : len(row_values)] = row_values
        cumulative = (logits / self.temperature).softmax(-1).cumsum(-1)
        thresholds = values.to(logits.device)[..., None] * cumulative[..., -1:]
        return torch.searchsorted(cumulative, thresholds, right=True).clamp(max=logits.size(-1) - 1)


def _append_attention(rows: list[DecodedRow], attention: torch.Tensor) -> None:
    """Keep the image's part of a pass's `attention`, of shape (B, Q, K), for the tokens that each row accepted."""
    for row, row_attention in zip(rows, attention):
        assert row.grid
        accepted_count = len(row.token_ids) - 1 - len(row.attention)
        row.attention += row_attention[:accepted_count, row.grid.token_indices].unbind()


def _run_prompts(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **inputs: Any,
) -> tuple[torch.Tensor, Any, torch.Tensor]:
    """Return the logits after each prompt, the cache, and the position IDs of each prompt's last token."""
    outputs = model(**model.prepare_inputs_for_generation(input_ids, is_first_iteration=True, **inputs))
    return outputs.logits[:, -1:], outputs.cache, inputs["position_ids"][..., -1:]
