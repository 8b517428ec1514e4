"""Recognize the files that this package writes, so that they do not become samples."""

import io
import re
from functools import cache
from pathlib import Path
from posixpath import dirname
from typing import TYPE_CHECKING, Literal

from PIL import Image, PngImagePlugin

from object_detection_vl.core.splits import infer_split
from object_detection_vl.utils.manifest import read_manifest

if TYPE_CHECKING:
    from object_detection_vl.formats.base import DatasetIndex

CONTACT_SHEET_FILE = "contact-sheet.jpg"
CONTACT_SHEET_PATTERN = re.compile(r"contact-sheet(?:-\d+)?\.jpg")
STAGING_DIRECTORY = ".unfinished"
"""An export is incomplete while this directory exists in it."""
DETECTIONS_FILE = "detections.jsonl"
ANNOTATED_IMAGE_DIRECTORY = "pictures"
MODEL_LABELS_KEY = "labelled_by_model"
"""In an export's manifest: the model that labelled it, or the list of the splits that have model-labelled images."""
_WRITTEN_FILE_NAMES = ("tasks.json", "_annotations.coco.json", "data.yaml", "metadata.jsonl")
_MAX_EXPORT_DEPTH = 2
_CONTACT_SHEET_COMMENT = "object-detection-vl contact sheet"
_COMMENT_SEARCH_BYTE_COUNT = 256


def encode_contact_sheet(sheet: Image.Image, format: Literal["JPEG", "PNG"] = "JPEG") -> bytes:
    """Encode `sheet` with a comment by which `is_contact_sheet` recognizes it under any name."""
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Comment", _CONTACT_SHEET_COMMENT)
    buffer = io.BytesIO()
    sheet.save(buffer, format, quality=90, comment=_CONTACT_SHEET_COMMENT, pnginfo=png_info)
    return buffer.getvalue()


def is_contact_sheet(path: Path) -> bool:
    """Return whether `encode_contact_sheet` wrote the file. An unreadable file is reported where it is decoded."""
    try:
        with path.open("rb") as file:
            return _CONTACT_SHEET_COMMENT.encode() in file.read(_COMMENT_SEARCH_BYTE_COUNT)
    except OSError:
        return False


def is_derived_output(directory: Path, root: Path) -> bool:
    """Return whether `directory`, below `root`, holds detections, a training run or an export of `root` itself."""
    manifest = read_manifest(directory)
    if manifest is None:
        return False
    if manifest["kind"] != "export":
        return True
    if "source" not in manifest or "generator_version" in manifest or infer_split(directory.name):
        return False
    source = Path(str(manifest["source"]))
    return source.name in ("", root.name) or root.name in source.parts[-2:-1]


def find_model_labelled_records(path: Path, index: "DatasetIndex") -> set[int]:
    """Return the records of the dataset at `path` that lie in a model-labelled export.

    An annotation file that this package did not write, such as Label Studio's export, holds people's corrections.
    """
    if not path.exists() or (path.is_file() and path.name not in _WRITTEN_FILE_NAMES and path.suffix != ".parquet"):
        return set()
    root = path.absolute() if path.is_dir() else path.absolute().parent

    @cache
    def read_marker(directory: Path) -> object:
        if (manifest := read_manifest(directory)) is not None:
            return manifest.get(MODEL_LABELS_KEY)
        is_searched = len(directory.parts) > max(1, len(root.parts) - _MAX_EXPORT_DEPTH)
        return read_marker(directory.parent) if is_searched else None

    markers = {parent: read_marker(root / parent) for parent in set(map(dirname, index.ids))}
    if not any(markers.values()):
        return set()
    return {
        record_index
        for record_index, (record_id, split) in enumerate(zip(index.ids, index.splits))
        if (marker := markers[dirname(record_id)]) and (not isinstance(marker, list) or not split or split in marker)
    }
