"""Read another detector's predictions for the images of a source: COCO results, or YOLO text files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from posixpath import basename, splitext
from typing import Any, NamedTuple

import msgspec

from object_detection_vl.core.box_ops import ImageSize, convert_to_xyxy, normalize_coordinates, parse_coordinates
from object_detection_vl.core.boxes import BoxRecord
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.sources import Source
from object_detection_vl.utils.files import decode_json, read_text

_CLASS_FILES = ("classes.txt", "labels.txt")


class Prediction(NamedTuple):
    """One box as its file gives it.

    Attributes:
        location: The file and row, for messages.
        image: A COCO image ID, or the name or stem of the image's file.
        category: A COCO category ID, or the name of the class.
        class_index: In a YOLO file, the index among the source's classes, which counts if there is no `category`.
        box: The left, top, width and height in pixels; with `class_index`, the center and size as fractions. It is
            empty for a YOLO file without boxes, which still names its image.
        confidence: From 0 to 1, or `None`.
    """

    location: str
    image: int | str
    category: int | str | None
    class_index: int | None
    box: list[float]
    confidence: float | None


class _Result(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: Any
    score: float | None = None
    file_name: str | None = None


class _Document(msgspec.Struct):
    annotations: list[_Result]
    images: list[dict[str, Any]] = []
    categories: list[dict[str, Any]] = []


def list_prediction_files(path: Path) -> list[Path]:
    """Return the JSON file `path`, or the text files under the directory `path`."""
    if not path.exists():
        raise InputError(f"--predictions {path} does not exist.")
    if path.is_file():
        return [path]
    files = sorted(file for file in path.rglob("*.txt") if not file.name.startswith("."))
    if not files:
        raise InputError(f"--predictions {path} is neither a COCO results file nor a directory of YOLO text files.")
    return files


def read_predictions(path: Path) -> list[Prediction]:
    """Return every box in the file or directory `path`."""
    predictions = list(_read_coco_results(path) if path.is_file() else _read_yolo_files(path))
    for prediction in predictions:
        if prediction.confidence is not None and not 0 <= prediction.confidence <= 1:
            raise InputError(f"{prediction.location}: the confidence must be from 0 to 1, got {prediction.confidence}.")
        if min(prediction.box[2:], default=0) < 0:
            raise InputError(f"{prediction.location}: a width or height is negative, got {prediction.box}.")
    return predictions


class ImageMatcher:
    """Finds the sample of `source` that a prediction names."""

    def __init__(self, source: Source, indices: Sequence[int]) -> None:
        self._by_coco_id: dict[str, set[int]] = defaultdict(set)
        self._by_name: dict[str, set[int]] = defaultdict(set)
        for index in indices:
            if (image_id := source.get_coco_ids(index).image_id) is not None:
                self._by_coco_id[str(image_id)].add(index)
            sample_id = source.get_sample_id(index)
            stem = splitext(basename(sample_id))[0]
            for name in (sample_id, basename(sample_id), stem, *([str(int(stem))] if stem.isdecimal() else [])):
                self._by_name[name].add(index)

    def find_index(self, prediction: Prediction) -> int | None:
        """Return the index of the prediction's image, or `None`. Raise `InputError` if several have its name."""
        image = prediction.image
        if prediction.class_index is None and str(image) in self._by_coco_id:
            matches = self._by_coco_id[str(image)]
        elif isinstance(image, int) and self._by_coco_id:  # A number is not also tried as a name.
            return None
        else:
            matches = self._by_name.get(str(image)) or self._by_name.get(basename(str(image)), set())
        if len(matches) > 1:
            raise InputError(f"{prediction.location}: several images are called {image!r}. Evaluate one --split.")
        return next(iter(matches), None)


def number_classes(class_names: Mapping[Any, str | None]) -> dict[int, str | None]:
    """Return the classes by their YOLO index, which follows the order of their integer IDs."""
    keys = sorted(class_names) if all(isinstance(key, int) for key in class_names) else class_names
    return {index: class_names[key] for index, key in enumerate(keys)}


def convert_prediction(prediction: Prediction, class_names: dict[Any, str | None], size: ImageSize) -> BoxRecord | None:
    """Return the record on 0-1000, which is not clipped, or `None` for a class that `categories` leaves out."""
    if not prediction.box:
        return None
    if prediction.class_index is None:
        corners = normalize_coordinates(convert_to_xyxy(prediction.box, "xywh"), size)
    else:
        corners = normalize_coordinates(convert_to_xyxy(prediction.box, "cxcywh"), (1, 1))
    key = prediction.class_index if prediction.category is None else prediction.category
    numbered = number_classes(class_names) if prediction.category is None else class_names
    names: dict[Any, str | None] = dict(numbered)
    if isinstance(key, str):
        key = normalize_label(key)
        names = {normalize_label(str(number)): name for number, name in numbered.items()}
        names |= {normalize_label(name): name for name in filter(None, numbered.values())}
    if key not in names:
        choices = format_names(f"{number} ({name or 'not requested'})" for number, name in numbered.items())
        raise InputError(f"{prediction.location}: the class {key!r} is not in the source, which has {choices}.")
    record = {"bbox_2d": corners[0].tolist(), "label": names[key]}
    confidence = {} if prediction.confidence is None else {"confidence": prediction.confidence}
    return record | confidence if names[key] else None


def _read_coco_results(file: Path) -> Iterator[Prediction]:
    content = decode_json(read_text(file), str(file), list[_Result] | _Document)
    document = _Document(content) if isinstance(content, list) else content
    # A whole COCO document numbers its images and classes itself.
    file_names = {image.get("id"): image.get("file_name") for image in document.images}
    class_names = {category.get("id"): category.get("name") for category in document.categories}
    for number, result in enumerate(document.annotations, 1):
        location = f"{file}, result {number}"
        image = result.file_name or file_names.get(result.image_id) or result.image_id
        category = class_names.get(result.category_id) or result.category_id
        box = parse_coordinates(result.bbox, f"{location}: bbox")
        yield Prediction(location, image, category, None, box, result.score)


def _read_yolo_files(directory: Path) -> Iterator[Prediction]:
    files = list_prediction_files(directory)
    class_file = next((file for file in files if file.name in _CLASS_FILES), None)
    class_names = dict(enumerate(read_text(class_file).strip().splitlines())) if class_file else {}
    files_by_stem: dict[str, Path] = {}
    for file in (file for file in files if file.name not in _CLASS_FILES):
        if (other := files_by_stem.setdefault(file.stem, file)) != file:
            raise InputError(f"{other} and {file} name one image. Give --predictions the directory of one run.")
        yield from list(_read_yolo_file(file, class_names)) or [Prediction(str(file), file.stem, None, 0, [], None)]


def _read_yolo_file(file: Path, class_names: dict[int, str]) -> Iterator[Prediction]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        location = f"{file}, line {number}"
        if not line.strip():
            continue
        try:
            class_index, *values = map(float, line.split())
        except ValueError:
            class_index, values = 0, []
        if len(values) not in (4, 5) or not class_index.is_integer() or not all(-1 <= v <= 2 for v in values[:4]):
            raise InputError(f"{location} must be `class x y width height confidence` in fractions, got {line!r:.100}.")
        index = int(class_index)
        if class_names and index not in class_names:
            raise InputError(f"{location}: the class {index} is not among the {len(class_names)} of the class list.")
        yield Prediction(location, file.stem, class_names.get(index), index, values[:4], next(iter(values[4:]), None))
