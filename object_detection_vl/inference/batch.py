"""`odvl detect` for a directory: store each result as it arrives, so that the same command continues the work."""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from tqdm import tqdm

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.boxes import Boxes, BoxRecord
from object_detection_vl.core.image_digests import compute_image_content_digest
from object_detection_vl.core.images import PAGE_SEPARATOR, Page, compute_image_digest
from object_detection_vl.evaluation.dialect_mismatch import DialectMismatch
from object_detection_vl.export.staging import get_writable_format
from object_detection_vl.formats.own_outputs import ANNOTATED_IMAGE_DIRECTORY, DETECTIONS_FILE
from object_detection_vl.inference import outputs
from object_detection_vl.inference.config import DetectConfig
from object_detection_vl.inference.detector import create_backend, detect_mismatch, iterate_results
from object_detection_vl.inference.inputs import list_input_files
from object_detection_vl.inference.outputs import DetectionRow
from object_detection_vl.inference.result import to_pixel_records
from object_detection_vl.models.saved_settings import resolve_model_path
from object_detection_vl.utils.files import lock_directory, recover_journal, write_atomic
from object_detection_vl.utils.hashing import compute_content_digest, compute_digest, compute_file_digest
from object_detection_vl.utils.identity import RunIdentity

FAILURES_FILE = "failures.jsonl"
_VERSION_1_TRUNCATION_PROBLEM = "the reply is cut off"
"""Version 0.1.0 stored truncated replies as results, with this problem."""
_LARGE_IMAGE_FACTOR = 4
_LOW_CONFIDENCE_KEY = "low_confidence_boxes"


@dataclass
class BatchResult:
    """What a batch wrote. Each of `failures` has a `file_name`, an `error` and a `reply`."""

    config: DetectConfig
    output_directory: Path
    rows: list[DetectionRow] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    dataset_directory: Path | None = None
    dialect_mismatch: str | None = None

    def format_lines(self) -> list[str]:
        """Return the counts of each image or page, and a summary."""
        lines = []
        for row in self.rows:
            counts = outputs.count_labels(row, self.config)
            lines.append(
                f"{row['file_name']}: " + (", ".join(f"{count} {label}" for label, count in counts.items()) or "none")
            )
        lines += [f"failed: {failure['file_name']}: {failure['error']}" for failure in self.failures]
        lines.append(
            f"{len(self.rows)} of {len(self.rows) + len(self.failures)} images have a result. "
            f"{self.output_directory} has "
            f"{DETECTIONS_FILE}, {outputs.COUNTS_FILE} and the annotated images in {ANNOTATED_IMAGE_DIRECTORY}/."
        )
        if self.failures:
            lines.append(f"The failed replies are in {self.output_directory / FAILURES_FILE}.")
        if unclean_count := sum(bool(row["problems"]) for row in self.rows):
            lines.append(f"{unclean_count} replies were not clean. `problems` in each row says why.")
        longest_side = max((max(row["width"], row["height"]) for row in self.rows), default=0)
        if not self.config.tile_size and longest_side >= _LARGE_IMAGE_FACTOR * self.config.image_size:
            lines.append(
                f"Images of up to {longest_side} pixels were reduced to {self.config.image_size}. "
                "If their objects are small, set --tile-size."
            )
        if hidden_count := sum(len(row.get(_LOW_CONFIDENCE_KEY, ())) for row in self.rows):
            lines.append(
                f"{hidden_count} boxes are under --min-confidence {self.config.min_confidence:g}, and not counted."
            )
        if self.config.min_confidence and any("confidence" not in box for row in self.rows for box in row["boxes"]):
            lines.append("Some boxes have no confidence, so they were kept. Without log-probabilities, use --samples.")
        if self.dataset_directory:
            lines.append(f"Dataset, model-labelled: {self.dataset_directory}")
        return lines


def run_batch_detection(config: DetectConfig, images: Path, output_directory: Path, format: str | None) -> BatchResult:
    """Process the images that have no current result in `output_directory`, and rewrite the derived files."""
    if format:
        get_writable_format(format)  # An unsuitable name raises before any request.
    root = images if images.is_dir() else images.parent
    files = {_get_relative_name(file, root): file for file in list_input_files(images)}
    results_file = output_directory / DETECTIONS_FILE
    result = BatchResult(config, output_directory)
    identity = _build_identity(config, root)
    if not results_file.exists():
        identity.check_directory(output_directory)
    with lock_directory(output_directory):
        if results_file.exists() and results_file.stat().st_size:  # Without results, other settings lose nothing.
            identity.check_directory(output_directory)
        identity.write_manifest(output_directory)
        rows = _load_current_rows(output_directory, root)
        _write_json_lines(results_file, rows.values())
        stored_names = set(rows)
        for name, row in rows.items():
            if _apply_threshold(row, [*row["boxes"], *row.get(_LOW_CONFIDENCE_KEY, ())], config):
                boxes = outputs.read_row_boxes(row, config)
                outputs.write_preview(output_directory, name, outputs.resolve_input_file(root, name), boxes, config)
        _detect_missing_rows(files, rows, result)
        _reject_mismatched_rows(rows, stored_names, result)
        other_failures = _load_other_failures(output_directory, root, files)
        _write_json_lines(output_directory / FAILURES_FILE, [*other_failures, *result.failures])
        _write_json_lines(results_file, rows.values())
        result.rows = [rows[name] for name in files if name in rows]
        other_rows = [row for name, row in rows.items() if name not in files]
        outputs.write_counts(output_directory, [*other_rows, *result.rows], config)
        if format and result.rows:
            name = f"{format}-{len(result.rows)}-of-{len(files)}" if result.failures else format
            dataset_rows = sorted(result.rows, key=lambda row: row["file_name"])
            result.dataset_directory = outputs.write_dataset(
                output_directory / name, format, root, dataset_rows, config
            )
    return result


def _detect_missing_rows(files: dict[str, Path | Page], rows: dict[str, DetectionRow], result: BatchResult) -> None:
    names = [name for name in files if name not in rows]
    if not names:
        return
    config = result.config
    detections = zip(names, iterate_results(config, create_backend(config), [files[name] for name in names]))
    with (result.output_directory / DETECTIONS_FILE).open("a", encoding="utf-8", buffering=1) as journal:
        for name, detection in tqdm(
            detections, total=len(files), initial=len(files) - len(names), unit="image", disable=None
        ):
            if detection.boxes is None:
                result.failures.append({"file_name": name, "error": str(detection.error), "reply": detection.reply})
                continue
            outputs.write_preview(result.output_directory, name, files[name], detection.boxes, config)
            rows[name] = {
                "file_name": name,
                "width": detection.size[0],
                "height": detection.size[1],
                "boxes": detection.pixels,
                "problems": list(detection.problems),
                "reply": detection.reply,
                "digest": compute_image_content_digest(files[name]),
            }
            if len(detection.replies) > 1:
                rows[name]["tile_reply_lengths"] = list(map(len, detection.replies))
            _apply_threshold(rows[name], to_pixel_records(detection.all_boxes or Boxes(), detection.size), config)
            journal.write(json.dumps(rows[name]) + "\n")


def _apply_threshold(row: DetectionRow, records: list[BoxRecord], config: DetectConfig) -> bool:
    """Store `records` in `row`, with those under the minimum confidence apart. Return whether its boxes changed."""
    previous_count = len(row["boxes"])
    row["boxes"] = [record for record in records if record.get("confidence", 1) >= config.min_confidence]
    row[_LOW_CONFIDENCE_KEY] = [record for record in records if record.get("confidence", 1) < config.min_confidence]
    if not row[_LOW_CONFIDENCE_KEY]:
        del row[_LOW_CONFIDENCE_KEY]
    return len(row["boxes"]) != previous_count


def _build_identity(config: DetectConfig, root: Path) -> RunIdentity:
    settings = {"images": str(root.resolve())} | config.get_identity_settings()
    del settings["max_tokens"]  # A reply that reached it is not a result.
    version_2_names = (*PromptConfig.model_fields, "images", "model", "categories", "query", "captions", "tile_size")
    version_2_settings = {name: settings[name] for name in version_2_names if settings[name]}
    version_2_settings["samples"] = config.samples if config.samples > 1 else None
    if not config.base_url:
        sampled_digests = sorted(map(compute_file_digest, Path(resolve_model_path(config.model)).glob("*.safetensors")))
        version_2_settings["weights"] = compute_digest(sampled_digests) if sampled_digests else None
    return RunIdentity("detections", settings, version_2_settings)


def _load_current_rows(output_directory: Path, root: Path) -> dict[str, DetectionRow]:
    """Return the stored rows whose image is unchanged, and delete the annotated images of the others."""
    stored = {row["file_name"]: row for row in map(json.loads, recover_journal(output_directory / DETECTIONS_FILE))}
    current = {}
    for name, row in stored.items():
        try:
            is_current = _has_digest(outputs.resolve_input_file(root, name), row["digest"])
        except OSError:
            is_current = False
        if is_current and _VERSION_1_TRUNCATION_PROBLEM not in row["problems"]:
            current[name] = row
        else:
            outputs.remove_preview(output_directory, name)
    return current


def _has_digest(file: Path | Page, digest: str) -> bool:
    if "-" not in digest:
        return digest == compute_image_content_digest(file)
    # Format versions 1 and 2 stored the sampled digest, and the second appended an uncompressed file's SHA-256.
    sampled_digest = compute_image_digest(file)
    path = file.path if isinstance(file, Page) else file
    return digest == sampled_digest or digest.startswith(f"{sampled_digest}-{compute_content_digest(path)}")


def _reject_mismatched_rows(rows: dict[str, DetectionRow], stored_names: set[str], result: BatchResult) -> None:
    """After a dialect mismatch, turn the new `rows` into failures, and the stored ones only if they show it too."""
    stored_rows = [row for name, row in rows.items() if name in stored_names]
    rejected_rows = [row for name, row in rows.items() if name not in stored_names]
    mismatch = _detect_row_mismatch([*rejected_rows, *stored_rows], result.config)
    if mismatch is None:
        return
    result.dialect_mismatch = mismatch.format_warning("--dialect")
    if _detect_row_mismatch(stored_rows, result.config):  # An interrupted run stores rows without this check.
        rejected_rows += stored_rows
    for row in rejected_rows:
        name = row["file_name"]
        outputs.remove_preview(result.output_directory, name)
        result.failures.append({"file_name": name, "error": "dialect mismatch", "reply": row["reply"]})
        del rows[name]


def _detect_row_mismatch(rows: Iterable[DetectionRow], config: DetectConfig) -> DialectMismatch | None:
    return detect_mismatch(
        ((_split_reply(row), (row["width"], row["height"])) for row in rows if row["boxes"] or row["problems"]), config
    )


def _split_reply(row: DetectionRow) -> list[str]:
    """Return the reply to each tile. Scanned together, the last fenced answer would replace the others."""
    lengths = row.get("tile_reply_lengths") or [len(row["reply"])]
    starts = accumulate((length + 1 for length in lengths), initial=0)
    return [row["reply"][start : start + length] for start, length in zip(starts, lengths)]


def _load_other_failures(output_directory: Path, root: Path, names: Container[str]) -> list[dict[str, str]]:
    """Return the stored failures of existing files that are not in `names`, from a command for other files."""
    failures = map(json.loads, recover_journal(output_directory / FAILURES_FILE))
    return [
        failure
        for failure in failures
        if failure["file_name"] not in names and (root / failure["file_name"].partition(PAGE_SEPARATOR)[0]).exists()
    ]


def _get_relative_name(file: Path | Page, root: Path) -> str:
    if isinstance(file, Page):
        return str(Page(file.path.relative_to(root), file.number))
    return file.relative_to(root).as_posix()


def _write_json_lines(file: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_atomic(file, "".join(json.dumps(row) + "\n" for row in rows).encode())
