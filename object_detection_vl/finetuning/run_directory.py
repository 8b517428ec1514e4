"""Decide whether a directory belongs to a run, and find the checkpoint to resume from."""

from pathlib import Path
from typing import Any

from accelerate import PartialState

from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import CURVES_FILE, ROLLOUTS_SUFFIX, SFT_DIRECTORY, VALIDATION_FILE
from object_detection_vl.finetuning.checkpoint_selection import BEST_WEIGHTS_FILE
from object_detection_vl.models.saved_settings import MODEL_DIRECTORY
from object_detection_vl.utils.files import find_unused_path
from object_detection_vl.utils.identity import NOTES_KEY, RunIdentity
from object_detection_vl.utils.manifest import VERSION, read_manifest

REPORT_FILE = "report.html"
_ARCHIVE_DIRECTORY = "earlier-attempt"


def prepare_run_directory(directory: Path, identity: RunIdentity, model_settings: dict[str, Any]) -> None:
    """Record the run in `directory`, or raise `InputError` if that holds other files or another run's results.

    A run that stopped before it saved any weights cannot be resumed, so any run may replace it. Its logs are archived.
    """
    stored = read_manifest(directory) or {}
    stage_directories = (directory, directory / SFT_DIRECTORY)
    is_finished = stored.get(NOTES_KEY, {}).get("is_finished") or (directory / REPORT_FILE).exists()
    has_weights = any(find_last_checkpoint(stage) or (stage / MODEL_DIRECTORY).exists() for stage in stage_directories)
    has_results = is_finished or has_weights or any(directory.glob(f"after-*{ROLLOUTS_SUFFIX}"))
    is_replaceable = stored.get("kind") == "training" and not has_results
    if not is_replaceable:
        identity.check_directory(directory)
    if is_finished and not (directory / MODEL_DIRECTORY).exists():
        raise InputError(
            f"{directory} holds a finished run without its {MODEL_DIRECTORY}/. Move that back, or change --output."
        )
    PartialState().wait_for_everyone()
    if PartialState().is_main_process and not (has_results and (is_finished or stored["version"] < VERSION)):
        if is_replaceable:
            _archive_logs(directory, keeps_base_evaluation=not identity.list_differences(stored))
        identity.write_manifest(directory, model=model_settings)
    PartialState().wait_for_everyone()


def mark_run_finished(directory: Path, identity: RunIdentity, model_settings: dict[str, Any]) -> None:
    """Record that the run is complete, so that its results are kept even if its weights are moved away."""
    stored = read_manifest(directory)
    if PartialState().is_main_process and stored and stored["version"] == VERSION:
        identity.write_manifest(directory, model=model_settings, is_finished=True)


def find_last_checkpoint(stage_directory: Path) -> str | None:
    """Return the latest complete checkpoint. The trainer writes its state file last."""
    state_files = stage_directory.glob("checkpoint-*/trainer_state.json")
    checkpoints = [file.parent for file in state_files if file.read_text().rstrip().endswith("}")]
    return str(max(checkpoints, key=lambda path: int(path.name.partition("-")[2]))) if checkpoints else None


def _archive_logs(directory: Path, *, keeps_base_evaluation: bool) -> None:
    names = (CURVES_FILE, VALIDATION_FILE, BEST_WEIGHTS_FILE)
    files = {stage / name for stage in (directory, directory / SFT_DIRECTORY) for name in names}
    files |= set(directory.glob(f"*{ROLLOUTS_SUFFIX}"))
    if keeps_base_evaluation:
        files -= set(directory.glob("before-*"))
    archive = find_unused_path(directory / _ARCHIVE_DIRECTORY)
    for file in files:
        if file.exists():
            destination = archive / file.relative_to(directory)
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.rename(destination)
