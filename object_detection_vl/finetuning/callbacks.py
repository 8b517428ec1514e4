"""Trainer callbacks: store the curves, keep the best weights, and stop a run that cannot learn."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import torch
from accelerate import PartialState
from safetensors import safe_open
from safetensors.torch import load_file, save
from transformers import TrainerCallback

from object_detection_vl.errors import InputError
from object_detection_vl.utils.files import recover_journal, write_atomic

logger = logging.getLogger(__name__)

MAX_TIED_STEPS = 20
BEST_WEIGHTS_FILE = "best.safetensors"
_SOLVED_F1 = 0.9


class CurveWriter(TrainerCallback):
    """Appends each logged training step to `file`."""

    def __init__(self, file: Path) -> None:
        self._file = file
        if PartialState().is_main_process:
            list(recover_journal(file))

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Write the latest row, unless it is the trainer's final summary."""
        row = state.log_history[-1]
        if state.is_world_process_zero and "loss" in row:
            with self._file.open("ab") as file:
                file.write(msgspec.json.encode(row) + b"\n")


class BestWeightsKeeper(TrainerCallback):
    """Validates every `interval` steps and at the end, and restores the best trained weights when training ends.

    The weights are stored in `directory` with their score, so the selection survives a restart. A tie selects the
    later step. With `includes_start`, the initial weights compete too, so that the stage cannot lower the score.
    """

    def __init__(
        self, directory: Path, interval: int, compute_score: Callable[[], float], *, includes_start: bool
    ) -> None:
        self._file = directory / BEST_WEIGHTS_FILE
        self._interval = interval
        self._compute_score = compute_score
        self._includes_start = includes_start

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Validate the initial weights."""
        if self._includes_start and state.global_step == 0:
            self._validate(model, 0)

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Validate at each interval and at the last step."""
        if state.global_step % self._interval == 0 or control.should_training_stop:
            self._validate(model, state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Restore the best weights."""
        if best := self._read_best():
            model.load_state_dict(load_file(self._file), strict=False)
            logger.info(f"Keeping the weights of step {best['step']}, with validation F1 {float(best['score']):.3f}.")

    def _read_best(self) -> dict[str, str] | None:
        if not self._file.exists():
            return None
        with safe_open(self._file, "pt") as weights:
            return weights.metadata()

    def _validate(self, model: Any, step: int) -> None:
        with torch.random.fork_rng(devices=[]):
            score = self._compute_score()
        logger.info(f"Step {step}: validation F1 {score:.3f}")
        best = self._read_best()
        if PartialState().is_main_process and (best is None or score >= float(best["score"])):
            weights = {name: value.detach().cpu() for name, value in model.named_parameters() if value.requires_grad}
            write_atomic(self._file, save(weights, {"score": repr(score), "step": str(step)}))
        PartialState().wait_for_everyone()


class TiedGroupsGuard(TrainerCallback):
    """Ends GRPO after 20 consecutive steps in which every group's rewards are equal, and so no gradient exists."""

    def __init__(self) -> None:
        self._tied_step_count = 0

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Stop normally if the replies are correct, and raise `InputError` if they are not."""
        row = state.log_history[-1]
        if "frac_reward_zero_std" not in row:
            return
        is_tied = row["frac_reward_zero_std"] == 1
        self._tied_step_count = self._tied_step_count + state.logging_steps if is_tied else 0
        if self._tied_step_count < MAX_TIED_STEPS:
            return
        if row.get("f1", 0) >= _SOLVED_F1:
            logger.info("Every rollout has the same high reward, so GRPO stops early.")
            control.should_training_stop = True
            return
        if row["completions/clipped_ratio"] == 1:
            cause = "Every reply is truncated. Train with --method sft+grpo, or raise --grpo.max-completion-length."
        elif row.get("rewards/format/mean") == 0:
            cause = "The model writes no boxes in this dialect. Train with --method sft+grpo, or set --dialect."
        else:
            cause = "The model repeats one answer. Raise --grpo.temperature, or train with --method sft+grpo."
        raise InputError(
            f"All rollouts of each image have had the same reward for {self._tied_step_count} steps, so GRPO has "
            f"nothing to learn from. {cause}"
        )
