"""Recognize the format of a dataset, read it, and report the data that its reader did not cover."""

from collections.abc import Iterable
from pathlib import Path
from posixpath import basename, dirname, splitext

from object_detection_vl.core.images import MULTI_PAGE_SUFFIXES, PAGE_SEPARATOR
from object_detection_vl.errors import InputError, check_choice, format_names
from object_detection_vl.formats import mapped_tables
from object_detection_vl.formats.base import DatasetIndex, ReadOptions, remove_query_suffix
from object_detection_vl.formats.box_formats import BOX_FORMATS
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.image_names import list_name_keys, sanitize_file_name
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.own_outputs import is_contact_sheet
from object_detection_vl.formats.repeated_records import find_aliased_images, find_repeated_ids, remove_repeated_queries
from object_detection_vl.registries import FORMATS

_PREFERRED_FORMATS = ("imagefolder", "parquet", "coco", "yolo", "voc", "label-studio")
"""Other formats are tried only without these, because their files often remain beside a conversion to one of these."""
_TABLE_FORMATS = ("parquet", "imagefolder", "tensorflow-csv")
_MIN_UNLABELED_TEST_IMAGES = 5


def read_directory(
    path: Path, source_format: str | None, image_root: Path | None, options: ReadOptions
) -> DatasetIndex:
    """Index the dataset at `path`, a directory or an annotation file, in `source_format` or the format it has."""
    directory = DatasetDirectory(path, image_root)
    if source_format:
        check_choice("source_format", source_format, FORMATS)
    if options.columns:
        results = _read_mapped_columns(directory, source_format, options)
    elif source_format:
        results = _try_formats([source_format], directory, options)
    else:
        other_formats = [name for name in FORMATS if name not in _PREFERRED_FORMATS]
        results = _try_formats(_PREFERRED_FORMATS, directory, options)
        results = results or _try_formats(other_formats, directory, options)
        if not results:
            mapped_tables.check_no_unrecognized_table(directory)
    if not results:
        raise DatasetError(
            IssueCode.NO_LABELS,
            f"{path} holds no labels in the formats {source_format or format_names(FORMATS)}, or its annotation file "
            "is empty or truncated. See docs/data.md for each layout.",
        )
    format_name, index = _select_result(path, results)
    index.has_captions |= directory.manifest.get("queries") == "captions"
    index.has_exported_holdout = bool(directory.manifest.get("automatic_holdout"))
    index.issues += find_aliased_images(index, directory)
    if not directory.annotation_file:
        _find_unlabeled_splits(directory, index)
        index.issues += [*_find_skipped_pages(directory, index), *_find_skipped_images(directory, index)]
    return finalize_index(index, str(path), format_name, options)


def finalize_index(index: DatasetIndex, name: str, format_name: str, options: ReadOptions) -> DatasetIndex:
    """Add the checks that every format shares, and the statement of the box convention, to `index`."""
    if options.box_format and options.box_format != index.box_format:
        raise InputError(f"box_format={options.box_format!r} does not apply to {name}, which is {format_name}.")
    remove_repeated_queries(index)
    index.issues += find_repeated_ids(index, name)
    test_indices = [record_index for record_index, split in enumerate(index.splits) if split == "test"]
    is_large_enough = _MIN_UNLABELED_TEST_IMAGES <= len(test_indices) < len(index.ids)
    if is_large_enough and not any(index.get_record(record_index).annotations for record_index in test_indices):
        index.unlabeled_splits["test"] = f"None of the {len(test_indices)} test images of {name} has a box."
    box_format = BOX_FORMATS[index.box_format]
    message = f"{name} is read as {format_name}, with boxes as {box_format.name} ({box_format.description})."
    index.issues.insert(0, Issue(IssueCode.INTERPRETATION, message))
    return index


def _read_mapped_columns(
    directory: DatasetDirectory, source_format: str | None, options: ReadOptions
) -> dict[str, DatasetIndex | InputError]:
    if source_format and source_format not in _TABLE_FORMATS:
        raise InputError(f"columns applies only to tables, and not to source_format={source_format!r}. Remove one.")
    if source_format in (None, "parquet") and (results := _try_formats(["parquet"], directory, options)):
        return results
    if index := mapped_tables.read_dataset(directory, options):
        return {"a table": index}
    raise InputError(f"columns is set, but {directory.root} has no Parquet, CSV, JSON or JSON Lines table.")


def _try_formats(
    names: Iterable[str], directory: DatasetDirectory, options: ReadOptions
) -> dict[str, DatasetIndex | InputError]:
    results: dict[str, DatasetIndex | InputError] = {}
    for name in names:
        try:
            if index := FORMATS[name].read_dataset(directory, options):
                results[name] = index
        except InputError as error:
            results[name] = error
        except OSError as error:
            results[name] = InputError(f"{error.filename} cannot be read: {error.strerror}.")
    return results


def _select_result(path: Path, results: dict[str, DatasetIndex | InputError]) -> tuple[str, DatasetIndex]:
    indexes = {name: result for name, result in results.items() if isinstance(result, DatasetIndex)}
    errors = [result for result in results.values() if isinstance(result, InputError)]
    if not indexes:
        code = Issue.from_error(errors[0], IssueCode.INVALID_FILE).code
        raise DatasetError(code, str(errors[0]))
    if len(indexes) > 1:
        message = f"{path} can be read as {' or '.join(indexes)}. Set source_format to one of them."
        raise DatasetError(IssueCode.AMBIGUOUS_FORMAT, message)
    name, index = indexes.popitem()
    if errors:
        message = f"{errors[0]} If that is not part of the labels, set source_format to {name}."
        raise DatasetError(IssueCode.AMBIGUOUS_FORMAT, message)
    return name, index


def _find_unlabeled_splits(directory: DatasetDirectory, index: DatasetIndex) -> None:
    """Record the splits that have images or an annotation file but no record, so that no other split replaces them."""
    present = set(index.splits)
    if present <= {""}:
        return
    known = {"", *present, *index.unlabeled_splits}
    for file in directory.list_annotation_files(index.annotation_suffix) if index.annotation_suffix else []:
        if (split := directory.infer_file_split(file)) not in known:
            index.unlabeled_splits[split] = f"{directory.get_display_path(file)} has no labels for the split {split}."
    candidates = [parent for parent in directory.image_directories if directory.infer_split(parent) not in known]
    if not candidates:
        return
    parents = set(map(dirname, index.ids))
    names = {basename(image_id) for image_id in index.ids if dirname(image_id) not in directory.image_directories}
    for parent in candidates:
        if parent not in parents and basename(directory.image_directories[parent]) not in names:
            message = f"The images in {directory.get_display_path(parent)} have no labels."
            index.unlabeled_splits.setdefault(directory.infer_split(parent), message)


def _find_skipped_images(directory: DatasetDirectory, index: DatasetIndex) -> list[Issue]:
    if len(directory.images) <= len(index.ids) or index.get_original_name:
        return []
    names = {key for image_id in index.ids for key in list_name_keys(basename(image_id.partition("#")[0]))}
    skipped = [
        image
        for image in directory.images
        if splitext(image)[1].lower() not in MULTI_PAGE_SUFFIXES
        and directory.infer_split(dirname(image)) not in index.unlabeled_splits
        and names.isdisjoint([name := sanitize_file_name(basename(image)), splitext(name)[0]])
        and not is_contact_sheet(directory.root / image)
    ]
    message = f"{len(skipped)} images have no annotation record and are skipped: {format_names(skipped, 3)}."
    return [Issue(IssueCode.SKIPPED_DATA, message)] if skipped else []


def _find_skipped_pages(directory: DatasetDirectory, index: DatasetIndex) -> list[Issue]:
    suffixes = tuple(MULTI_PAGE_SUFFIXES)
    files = [file for file in directory.images if file.lower().endswith(suffixes)]
    if not files:
        return []
    pages_by_name: dict[str, set[str]] = {}
    for image_id in index.ids:
        file, _, page = remove_query_suffix(image_id).partition(PAGE_SEPARATOR)
        for key in list_name_keys(basename(file.replace("\\", "/"))):
            pages_by_name.setdefault(key, set()).add(page)
    skipped = []
    for file in files:
        name = sanitize_file_name(basename(file))
        pages = pages_by_name.get(name) or pages_by_name.get(splitext(name)[0])
        if not pages:
            skipped.append(file)
        elif "" not in pages:
            page_count = len(directory.list_pages(directory.resolve_path(file)))
            skipped += [f"{file}{PAGE_SEPARATOR}{page}" for page in range(1, page_count + 1) if str(page) not in pages]
    message = f"These PDF or TIFF pages have no annotation record and are skipped: {format_names(skipped, 5)}."
    return [Issue(IssueCode.SKIPPED_DATA, message)] if skipped else []
