"""Write CSV files that a spreadsheet opens as they are."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from object_detection_vl.utils.files import write_atomic

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `rows`. Text that a spreadsheet would evaluate, or convert to a number, gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_STRINGS)
    writer.writerow(header)
    writer.writerows([_escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    write_atomic(file, text.getvalue().encode("utf-8-sig", errors="replace"))


def _escape_formula(text: str) -> str:
    is_converted = text.lstrip().startswith(_FORMULA_PREFIXES) or text.replace(".", "", 1).isdigit()
    return f"'{text}" if is_converted else text
