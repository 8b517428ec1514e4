"""Trainer callbacks: store the curves, annotate checkpoints, and stop a run that cannot learn."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from accelerate import PartialState
from transformers import TrainerCallback

from object_detection_vl.errors import InputError
from object_detection_vl.utils.files import recover_journal

logger = logging.getLogger(__name__)

MAX_TIED_STEPS = 20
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


class CheckpointAnnotator(TrainerCallback):
    """Calls `write_settings` with each new checkpoint's directory, so that it can be used like a finished model."""

    def __init__(self, write_settings: Callable[[Path], None]) -> None:
        self._write_settings = write_settings

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Annotate the checkpoint that was just saved."""
        if state.is_world_process_zero:
            self._write_settings(Path(args.output_dir, f"checkpoint-{state.global_step}"))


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
            cause = "Every reply is truncated. Train with --method sft+grpo, or raise --max-tokens."
        elif row.get("rewards/format/mean") == 0:
            cause = "The model writes no boxes in this dialect. Train with --method sft+grpo, or set --dialect."
        else:
            cause = "The model repeats one answer. Raise --grpo.temperature, or train with --method sft+grpo."
        raise InputError(
            f"All rollouts of each image have had the same reward for {self._tied_step_count} steps, so GRPO has "
            f"nothing to learn from. {cause}"
        )
