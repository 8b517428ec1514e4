"""Decide whether a directory belongs to a run, and find the checkpoint to resume from."""

from pathlib import Path
from typing import Any

from accelerate import PartialState

from object_detection_vl.evaluation.records import CURVES_FILE, ROLLOUTS_SUFFIX, SFT_DIRECTORY
from object_detection_vl.finetuning.callbacks import BEST_WEIGHTS_FILE
from object_detection_vl.models.saved_settings import MODEL_DIRECTORY
from object_detection_vl.utils.manifest import check_output_directory, read_manifest, write_manifest


def claim_run_directory(directory: Path, manifest: dict[str, Any]) -> None:
    """Record `manifest` in `directory`, or raise `InputError` if it holds other files or another run's weights.

    A run that saved no weights cannot be resumed, so other settings may replace it. Its partial logs are deleted.
    """
    stored = read_manifest(directory)
    stage_directories = (directory, directory / SFT_DIRECTORY)
    has_weights = any(find_last_checkpoint(stage) or (stage / MODEL_DIRECTORY).exists() for stage in stage_directories)
    is_replaceable = stored is not None and "grpo" in stored and not has_weights
    if not is_replaceable:
        check_output_directory(directory, manifest)
    PartialState().wait_for_everyone()
    if PartialState().is_main_process:
        if is_replaceable:
            logs = [stage / name for stage in stage_directories for name in (CURVES_FILE, BEST_WEIGHTS_FILE)]
            evaluations = set(directory.glob(f"*{ROLLOUTS_SUFFIX}"))
            if stored == manifest:  # The base model's evaluation is still valid.
                evaluations -= set(directory.glob("before-*"))
            for file in (*logs, *evaluations):
                file.unlink(missing_ok=True)
        write_manifest(directory, manifest)
    PartialState().wait_for_everyone()


def find_last_checkpoint(stage_directory: Path) -> str | None:
    """Return the latest complete checkpoint. The trainer writes its state file last."""
    state_files = stage_directory.glob("checkpoint-*/trainer_state.json")
    checkpoints = [file.parent for file in state_files if file.read_text().rstrip().endswith("}")]
    return str(max(checkpoints, key=lambda path: int(path.name.partition("-")[2]))) if checkpoints else None
