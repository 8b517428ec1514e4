"""Find the records of an index that describe the same sample."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from posixpath import splitext

from object_detection_vl.core.images import ImageFile
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats.base import DatasetIndex
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import Issue, IssueCode


def remove_repeated_queries(index: DatasetIndex) -> None:
    """Keep one of the records that have the same image, query and boxes, as paraphrases and second annotators give."""
    if not index.has_queries or len(set(index.ids)) == len(index.ids):
        return
    counts = Counter(index.ids)
    kept: dict[object, int] = {}
    for record_index, record_id in enumerate(index.ids):
        key: object = record_index
        if counts[record_id] > 1 and (record := index.get_record(record_index)).query:
            boxes = frozenset((box.label, tuple(box.coordinates)) for box in record.valid_annotations)
            key = record_id, record.split, boxes, len(record.annotations)
        kept.setdefault(key, record_index)
    indices = list(kept.values())
    get_record = index.get_record
    index.ids = [index.ids[record_index] for record_index in indices]
    index.splits = [index.splits[record_index] for record_index in indices]
    index.get_record = lambda record_index: get_record(indices[record_index])


def find_repeated_ids(index: DatasetIndex, name: str) -> list[Issue]:
    """Return an error if the dataset `name` has several records with one ID."""
    if len(set(index.ids)) == len(index.ids):
        return []
    repeated = (image_id for image_id, count in Counter(index.ids).items() if count > 1)
    message = f"{name} lists {format_names(repeated)} more than once. Keep one record, or name one annotation file."
    return [Issue(IssueCode.DUPLICATE_IMAGE_RECORD, message)]


def find_aliased_images(index: DatasetIndex, directory: DatasetDirectory) -> list[Issue]:
    """Return an error if records of one split name one file differently, such as `a.jpg` and `images/a.jpg`."""
    if index.get_original_name or set(directory.images).issuperset(index.ids):
        return []
    keys = list(map(_get_name_key, index.ids))
    if len(set(keys)) == len(keys):
        return []
    counts = Counter(zip(keys, index.splits))
    candidates = [record_index for record_index, key in enumerate(zip(keys, index.splits)) if counts[key] > 1]
    aliases = [" and ".join(ids) for ids in _group_by_file(index, candidates) if len(ids) > 1]
    message = f"{directory.root} names one image in several ways: {format_names(aliases, 3)}. Use one spelling."
    return [Issue(IssueCode.DUPLICATE_IMAGE_RECORD, message)] if aliases else []


def _get_name_key(record_id: str) -> str:
    path, _, fragment = record_id.partition("#")
    name = path.replace("\\", "/").rpartition("/")[2]
    return splitext(name)[0].casefold() + fragment


def _group_by_file(index: DatasetIndex, record_indices: Sequence[int]) -> Iterable[dict[str, None]]:
    """Return the distinct IDs of each combination of image file, split and query."""
    ids_by_sample: dict[tuple[ImageFile, str, str | None], dict[str, None]] = defaultdict(dict)
    for record_index in record_indices:
        with suppress(InputError):  # It is reported when the sample is loaded.
            record = index.get_record(record_index)
            if not isinstance(file := record.find_image(), bytes):
                ids_by_sample[file, record.split, record.query][index.ids[record_index]] = None
    return ids_by_sample.values()
