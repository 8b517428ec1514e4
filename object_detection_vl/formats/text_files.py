"""Read the rows of CSV, JSON and Parquet files, and the root of XML files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from object_detection_vl.errors import InputError
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.utils.files import decode_json

END_OF_FILE_MARK = "\x1a"
"""Some Windows tools end a text file with it."""
_MAX_CELL_LENGTH = 2**26
_DELIMITERS = ",;\t|"


class LocatedRow(NamedTuple):
    """The cells of a row by column name, and its file and line for messages."""

    location: str
    cells: dict[str, Any]


class CsvTable(NamedTuple):
    """The lowercase column names, the delimiter and the non-empty rows of a CSV file."""

    columns: list[str]
    delimiter: str
    rows: Iterable[LocatedRow]


def read_csv(text: str, name: str, column_pattern: re.Pattern[str]) -> CsvTable | None:
    """Parse the table whose header is the first line that contains `column_pattern`. Return `None` if no line does."""
    match = column_pattern.search(text)
    if not match:
        return None
    start = text.rfind("\n", 0, match.start()) + 1
    header = text[start:].partition("\n")[0]
    delimiter = max(_DELIMITERS, key=header.count)  # `csv.Sniffer` is misled by JSON in the cells.
    csv.field_size_limit(_MAX_CELL_LENGTH)
    reader = csv.reader(io.StringIO(text[start:]), delimiter=delimiter, skipinitialspace=True)
    columns = [column.strip().lower() for column in next(reader)]
    skipped_line_count = text.count("\n", 0, start)

    def iterate_rows() -> Iterator[LocatedRow]:
        for cells in reader:
            location = f"{name}, line {skipped_line_count + reader.line_num}"
            if "".join(cells[len(columns) :]).strip():
                message = (
                    f"{location} has {len(cells)} cells for {len(columns)} columns. Quote cells with {delimiter!r}."
                )
                raise DatasetError(IssueCode.INVALID_FILE, message)
            is_header = cells and [cell.strip().lower() for cell in cells] == columns
            if "".join(cells).replace(END_OF_FILE_MARK, "").strip() and not is_header:
                yield LocatedRow(location, dict(zip(columns, cells)))

    return CsvTable(columns, delimiter, iterate_rows())


def read_json_lines(text: str, name: str, issues: list[Issue]) -> Iterator[LocatedRow]:
    """Yield the object on each non-empty line. An invalid line is appended to `issues`."""
    for line_number, line in enumerate(text.removesuffix(END_OF_FILE_MARK).split("\n"), 1):
        location = f"{name}, line {line_number}"
        try:
            if line.strip().strip(END_OF_FILE_MARK):
                yield LocatedRow(location, decode_json(line, location, dict[str, Any]))
        except InputError as error:
            issues.append(Issue.from_error(error, IssueCode.INVALID_FILE))


def read_json_rows(text: str, name: str, issues: list[Issue]) -> Iterable[LocatedRow]:
    """Return the objects of a JSON array, or else of JSON Lines. See `read_json_lines`."""
    if not text.lstrip().startswith("["):
        return read_json_lines(text, name, issues)
    return _number_rows(decode_json(text, name, list[dict[str, Any]]), name)


def read_parquet_rows(path: Path, name: str) -> Iterable[LocatedRow]:
    """Return the rows of a Parquet file that is small enough for memory."""
    import pyarrow.parquet

    try:
        return _number_rows(pyarrow.parquet.read_table(path).to_pylist(), name)
    except pyarrow.ArrowException as error:
        message = f"{name} is not a Parquet file ({error}). Download or write it again."
        raise DatasetError(IssueCode.INVALID_FILE, message) from None


def _number_rows(rows: list[dict[str, Any]], name: str) -> Iterator[LocatedRow]:
    return (LocatedRow(f"{name}, row {number}", cells) for number, cells in enumerate(rows, 1))


def parse_xml(text: str, name: str) -> ElementTree.Element:
    """Return the root element. Invalid XML and entity declarations raise `DatasetError`."""
    if "<!ENTITY" in text:
        raise DatasetError(IssueCode.INVALID_FILE, f"{name} declares XML entities, which are not allowed.")
    try:
        return ElementTree.fromstring(text.strip().removesuffix(END_OF_FILE_MARK))
    except ElementTree.ParseError as error:
        raise DatasetError(
            IssueCode.INVALID_FILE, f"{name} is not valid XML ({error}). Correct or remove it."
        ) from None
