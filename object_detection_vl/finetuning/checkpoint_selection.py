"""Validate a stage as it trains, and deliver its best weights."""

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

from object_detection_vl.evaluation.records import VALIDATION_FILE, describe_validation, read_curves
from object_detection_vl.models.types import Model
from object_detection_vl.utils.files import recover_journal, write_atomic

logger = logging.getLogger(__name__)

BEST_WEIGHTS_FILE = "best.safetensors"


class CheckpointSelector(TrainerCallback):
    """Validates at the start, every `interval` steps and at the end, and then restores the best weights.

    The initial weights compete, so a stage cannot lower the score. A tie selects the later step. The scores and the
    best weights are stored in `directory`, so the selection survives a restart.
    """

    def __init__(
        self, stage: str, directory: Path, interval: int, metric: str, compute_score: Callable[[], float]
    ) -> None:
        self._stage = stage
        self._weights_file = directory / BEST_WEIGHTS_FILE
        self._scores_file = directory / VALIDATION_FILE
        self._interval = interval
        self._metric = metric
        self._compute_score = compute_score

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Validate the initial weights."""
        best = self._read_best()
        if state.is_world_process_zero:
            list(recover_journal(self._scores_file))
        if state.global_step == 0:
            self._validate(model, 0)
        elif best and "metric" not in best:  # Format version 2 scored its best weights on other samples.
            resumed_weights = _copy_trainable_weights(model)
            model.load_state_dict(load_file(self._weights_file), strict=False)
            self._validate(model, int(best["step"]))
            model.load_state_dict(resumed_weights, strict=False)

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Validate at each interval and at the last step."""
        if state.global_step % self._interval == 0 or control.should_training_stop:
            self._validate(model, state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Restore the best weights."""
        if best := self._read_best():
            model.load_state_dict(load_file(self._weights_file), strict=False)
            if state.is_world_process_zero:
                self._append_score(int(best["step"]), float(best["score"]), is_kept=True)
                logger.info(describe_validation(self._stage, read_curves(self._scores_file)))

    def _read_best(self) -> dict[str, str] | None:
        if not self._weights_file.exists():
            return None
        with safe_open(self._weights_file, "pt") as weights:
            return weights.metadata()

    def _validate(self, model: Model, step: int) -> None:
        with torch.random.fork_rng(devices=[]):
            score = self._compute_score()
        logger.info(f"Step {step}: {self._metric} {score:.3f}")
        if PartialState().is_main_process:
            self._append_score(step, score)
            best = self._read_best()
            if best is None or "metric" not in best or score >= float(best["score"]):
                metadata = {"score": repr(score), "step": str(step), "metric": self._metric}
                write_atomic(self._weights_file, save(_copy_trainable_weights(model), metadata))
        PartialState().wait_for_everyone()

    def _append_score(self, step: int, score: float, **fields: bool) -> None:
        with self._scores_file.open("ab") as file:
            file.write(msgspec.json.encode({"step": step, "metric": self._metric, "score": score, **fields}) + b"\n")


def _copy_trainable_weights(model: Model) -> dict[str, torch.Tensor]:
    return {
        name: value.detach().to("cpu", copy=True) for name, value in model.named_parameters() if value.requires_grad
    }
