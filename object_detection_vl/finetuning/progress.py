"""A progress bar for a training stage, in place of the trainer's printed dictionaries."""

import logging
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback

logger = logging.getLogger(__name__)

_SHOWN_METRICS = {"sft": ("loss",), "grpo": ("reward", "f1", "truncated")}
_REDIRECTED_REFRESH_SECONDS = 30


class StageProgress(TrainerCallback):
    """Shows the step, the remaining time and the main metrics of `stage`."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._bar: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Open the bar on the main process, if the application has enabled this package's progress messages."""
        is_hidden = not (state.is_world_process_zero and logger.isEnabledFor(logging.INFO))
        self._bar = tqdm(
            desc=self._stage, total=state.max_steps, initial=state.global_step, unit="step", disable=is_hidden
        )
        if not is_hidden and not self._bar.fp.isatty():
            self._bar.mininterval = _REDIRECTED_REFRESH_SECONDS

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Advance the bar."""
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Show the latest metrics."""
        row = state.log_history[-1]
        if metrics := {name: f"{row[name]:.3f}" for name in _SHOWN_METRICS[self._stage] if name in row}:
            self._bar.set_postfix(metrics, refresh=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Close the bar."""
        self._bar.close()
