"""Recognize the files that this package writes, so that they do not become samples."""

import io
import re
from pathlib import Path
from typing import Literal

from PIL import Image, PngImagePlugin

from object_detection_vl.core.splits import infer_split
from object_detection_vl.utils.manifest import read_manifest

CONTACT_SHEET_FILE = "contact-sheet.jpg"
CONTACT_SHEET_PATTERN = re.compile(r"contact-sheet(?:-\d+)?\.jpg")
STAGING_DIRECTORY = ".unfinished"
"""An export is incomplete while this directory exists in it."""
DETECTIONS_FILE = "detections.jsonl"
ANNOTATED_IMAGE_DIRECTORY = "pictures"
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
    if (directory / DETECTIONS_FILE).is_file() or "format" not in manifest:
        return True
    if "source" not in manifest or "generator_version" in manifest or infer_split(directory.name):
        return False
    source = Path(str(manifest["source"]))
    return source.name in ("", root.name) or root.name in source.parts[-2:-1]
