"""Rasterize PDF pages with PDFium, one page at a time."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.errors import InputError

VECTOR_DPI = 150
"""The resolution of a page that is not a scan. A scan keeps the resolution of its embedded image."""
_POINTS_PER_INCH = 72
_MIN_SCAN_COVERAGE = 0.9
_MAX_SCAN_OBJECT_INDEX = 4

_pdfium_lock = threading.Lock()  # PDFium is not thread-safe, even across documents.


def count_pages(path: Path) -> int:
    """Return the number of pages."""
    with _open_document(path) as document:
        return len(document)


def read_page_size(path: Path, page_number: int) -> ImageSize:
    """Return the size at which `render_page` renders a page. `page_number` starts at 1."""
    with _open_document(path) as document:
        page = document[page_number - 1]
        scale = _compute_scale(page)
        return math.ceil(page.get_width() * scale), math.ceil(page.get_height() * scale)


def render_page(path: Path, page_number: int) -> Image.Image:
    """Render a page as an RGB image. `page_number` starts at 1."""
    with _open_document(path) as document:
        page = document[page_number - 1]
        with closing(page.render(scale=_compute_scale(page))) as bitmap:
            return bitmap.to_pil().convert("RGB")


@contextmanager
def _open_document(path: Path) -> Iterator[Any]:
    import pypdfium2

    try:
        with _pdfium_lock, closing(pypdfium2.PdfDocument(path)) as document:
            yield document
    except (pypdfium2.PdfiumError, OSError) as error:
        raise InputError(f"{path}: the PDF cannot be read ({error}). Replace it, or remove its password.") from None


def _compute_scale(page: Any) -> float:
    """Return pixels per point. A scan is a page that starts with an image covering nearly all of it.

    A page with vector paths over such an image has at least `VECTOR_DPI`, since the image may be a mere background.
    """
    import pypdfium2

    vector_scale = VECTOR_DPI / _POINTS_PER_INCH
    for _, item in zip(range(_MAX_SCAN_OBJECT_INDEX), page.get_objects(max_depth=1)):
        if not isinstance(item, pypdfium2.PdfImage):
            continue
        left, bottom, right, top = item.get_bounds()
        area = (right - left) * (top - bottom)
        if area >= _MIN_SCAN_COVERAGE * page.get_width() * page.get_height():
            # PDFium rounds the size up, so a small reduction prevents one extra row or column.
            scan_scale = math.sqrt(math.prod(item.get_px_size()) / area) * (1 - 1e-6)
            paths = page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_PATH])
            return vector_scale if scan_scale < vector_scale and next(paths, None) is not None else scan_scale
    return vector_scale
