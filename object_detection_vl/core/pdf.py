"""Rasterize PDF pages with PDFium, one page at a time."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.errors import InputError

MAX_PAGES = 10_000
VECTOR_DPI = 150
"""The resolution of a page that is not a scan. A scan keeps the resolution of its finest layer."""
_POINTS_PER_INCH = 72
_MIN_SCAN_COVERAGE = 0.9
_MIN_LAYER_COVERAGE = 0.1
_MAX_SCAN_OBJECT_INDEX = 4
_LAYERED_SCAN_DPI = 300
_ROUNDING_FACTOR = 1 - 1e-6
"""PDFium rounds the size up, so a small reduction prevents one extra row or column."""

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
            if len(document) > MAX_PAGES:
                raise InputError(f"{path} has over {MAX_PAGES:,} pages. Split it.")
            document.init_forms()  # Without it, form fields are not drawn.
            yield document
    except (pypdfium2.PdfiumError, OSError) as error:
        raise InputError(f"{path}: the PDF cannot be read ({error}). Replace it, or remove its password.") from None


def _compute_scale(page: Any) -> float:
    """Return pixels per point. A scan is a page that starts with an image covering nearly all of it.

    A page with visible content over such an image has at least `VECTOR_DPI`, since the image may be a mere background.
    """
    from pypdfium2 import raw

    vector_scale = VECTOR_DPI / _POINTS_PER_INCH
    page_area = page.get_width() * page.get_height()
    first_items = islice(page.get_objects(max_depth=1), _MAX_SCAN_OBJECT_INDEX)
    if not any(_get_image_area(item) >= _MIN_SCAN_COVERAGE * page_area for item in first_items):
        return vector_scale
    layer_scales = []
    has_other_content = raw.FPDFPage_GetAnnotCount(page) > 0
    for item in page.get_objects(max_depth=1):
        if (area := _get_image_area(item)) >= _MIN_LAYER_COVERAGE * page_area:
            layer_scales.append(math.sqrt(math.prod(item.get_px_size()) / area))
        elif not has_other_content:
            has_other_content = not _is_invisible_text(item)
    scale = max(layer_scales)
    if len(layer_scales) > 1 and scale < vector_scale * _ROUNDING_FACTOR:
        scale = _LAYERED_SCAN_DPI / _POINTS_PER_INCH  # The detail is in a layer's mask, whose size PDFium hides.
    return vector_scale if has_other_content and scale < vector_scale else scale * _ROUNDING_FACTOR


def _get_image_area(item: Any) -> float:
    """Return the area of an image on its page, in square points, or 0 for another kind of object."""
    import pypdfium2

    if not isinstance(item, pypdfium2.PdfImage):
        return 0
    left, bottom, right, top = item.get_bounds()
    return (right - left) * (top - bottom)


def _is_invisible_text(item: Any) -> bool:
    """Return whether `item` is text that OCR has put over a scan."""
    from pypdfium2 import raw

    is_text = item.type == raw.FPDF_PAGEOBJ_TEXT
    return is_text and raw.FPDFTextObj_GetTextRenderMode(item) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
