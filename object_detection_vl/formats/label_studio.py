"""Label Studio's JSON and JSON-MIN exports, and the tasks that it imports."""

import re
from functools import partial
from posixpath import dirname, join
from typing import Any, NamedTuple
from urllib.parse import quote, unquote
from xml.sax.saxutils import quoteattr

from object_detection_vl.core.box_ops import compute_iou, to_box_array
from object_detection_vl.core.splits import parse_split_value
from object_detection_vl.errors import format_names
from object_detection_vl.formats.base import (
    IGNORE_LABEL_SUFFIX,
    Annotation,
    DatasetIndex,
    ImageRecord,
    ReadOptions,
    format_query_id,
    try_parse_annotation,
)
from object_detection_vl.formats.directory import IMAGE_FILE_SUFFIXES, DatasetDirectory
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.label_columns import get_query
from object_detection_vl.formats.label_studio_regions import Region, merge_minimal_results, merge_results, parse_region
from object_detection_vl.formats.writer import DatasetWriter, ExportRecord, get_score_field, write_json_array
from object_detection_vl.utils.files import decode_json

SUPPORTS_IGNORE_REGIONS = True
SUPPORTS_QUERIES = True
_TASKS_FILE = "tasks.json"
_IDENTIFYING_KEYS = ('"rectanglelabels"', '"polygonlabels"', '"original_width"', '"annotation_id"', '"predictions"')
_LOCAL_FILES_PREFIX = "/data/local-files/?d="
_HOST_PATTERN = re.compile(r"^\w+://[^/]*/|^/")
_EXTENT = (100, 100)
_MIN_IGNORE_REGION_IOU = 0.7

_Task = dict[str, Any]


class _Answer(NamedTuple):
    updated_at: str
    regions: list[Region]


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the Label Studio export in `directory`. The latest annotation of each task is its ground truth."""
    tasks_by_file = _read_task_files(directory)
    if not tasks_by_file:
        return None
    records, issues = _parse_tasks(directory, tasks_by_file)
    is_minimal = any("data" not in task for tasks in tasks_by_file.values() for task in tasks)
    if is_minimal and directory.manifest and (directory.root / _TASKS_FILE).is_file():
        records = _restore_ignore_regions(directory, records)
    return DatasetIndex.from_records(records, issues, box_format="xywh_percent", annotation_suffix=".json")


def _read_task_files(directory: DatasetDirectory) -> dict[str, list[_Task]]:
    tasks_by_file = {}
    for file in directory.list_annotation_files(".json"):
        text = directory.read_text(file) if directory.read_head(file).startswith("[") else ""
        if any(key in text for key in _IDENTIFYING_KEYS):
            tasks_by_file[file] = decode_json(text, directory.get_display_path(file), list[_Task])
    if len(tasks_by_file) > len(set(map(directory.infer_file_split, tasks_by_file))):
        files = format_names(tasks_by_file)
        message = f"{directory.root} has several Label Studio files ({files}). Give one as the source."
        raise DatasetError(IssueCode.AMBIGUOUS_FORMAT, message)
    return tasks_by_file


def _parse_tasks(
    directory: DatasetDirectory, tasks_by_file: dict[str, list[_Task]]
) -> tuple[list[ImageRecord], list[Issue]]:
    # Predictions are the labels only if no task has been annotated.
    all_tasks = (task for tasks in tasks_by_file.values() for task in tasks)
    has_annotations = any(task.get("annotations") or task.get("completions") for task in all_tasks)
    records: dict[str, ImageRecord] = {}
    update_times: dict[str, str] = {}
    issues = []
    skipped = []
    for file, tasks in tasks_by_file.items():
        for number, task in enumerate(tasks, 1):
            location = f"{directory.get_display_path(file)}, task {task.get('id', number)}"
            try:
                answer = _select_answer(task, use_predictions=not has_annotations)
                if answer is None:
                    skipped.append(task.get("id", number))
                    continue
                record = _build_record(directory, file, location, task.get("data", task), answer.regions)
            except (AttributeError, KeyError, TypeError, StopIteration):
                message = f"{location} is not a task with an image and regions. Export it again as JSON."
                issues.append(Issue(IssueCode.INVALID_FILE, message))
                continue
            if answer.updated_at >= update_times.get(record.id, ""):  # JSON-MIN repeats a task for each annotation.
                update_times[record.id] = answer.updated_at
                records[record.id] = record
    if skipped:
        issues.append(Issue(IssueCode.SKIPPED_DATA, f"Tasks without annotations are skipped: {format_names(skipped)}."))
    return list(records.values()), issues


def _select_answer(task: _Task, *, use_predictions: bool) -> _Answer | None:
    if "data" not in task:
        regions = merge_minimal_results(task)
        is_annotated = any(task.get(key) not in (None, "") for key in ("annotation_id", "annotator"))
        return _Answer(task.get("updated_at") or "", regions) if regions or is_annotated else None
    answers = task.get("predictions") if use_predictions else task.get("annotations") or task.get("completions")
    answers = [item for item in answers or () if isinstance(item, dict)]
    answers = [item for item in answers if not (item.get("was_cancelled") or item.get("skipped"))]
    if not answers:
        return None
    latest = max(reversed(answers), key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""))
    return _Answer(latest.get("updated_at") or "", merge_results(latest["result"]))


def _build_record(
    directory: DatasetDirectory, file: str, location: str, data: dict[str, Any], regions: list[Region]
) -> ImageRecord:
    references = (_get_reference(value) for value in data.values() if isinstance(value, str))
    if data.get("image"):
        reference = _get_reference(data["image"])
    else:
        reference = next(path for path in references if path.lower().endswith(IMAGE_FILE_SUFFIXES))
    annotations = [
        try_parse_annotation(f"{location}, region {number}", parse_region, region)
        for number, region in enumerate(regions, 1)
    ]
    sized_regions = (region for region in regions if (region.get("original_width") or 0) > 1)
    query = get_query(data)
    return ImageRecord(
        id=format_query_id(_HOST_PATTERN.sub("", reference), query),
        split=parse_split_value(data.get("split")) or directory.infer_file_split(file),
        find_image=partial(directory.find_image, reference, location, (dirname(file), join(dirname(file), "images"))),
        annotations=annotations,
        labeled_size=next(((region["original_width"], region["original_height"]) for region in sized_regions), None),
        extent=_EXTENT,
        is_upright=True,
        query=query,
        query_type=str(data.get("query_type") or ""),
    )


def _get_reference(url: str) -> str:
    return unquote(url.partition(_LOCAL_FILES_PREFIX)[2]) or url.partition("?")[0]


def _restore_ignore_regions(directory: DatasetDirectory, records: list[ImageRecord]) -> list[ImageRecord]:
    """Mark the boxes that the imported tasks mark as ignore regions only by `meta`, which JSON-MIN drops."""
    tasks = decode_json(directory.read_text(_TASKS_FILE), directory.get_display_path(_TASKS_FILE), list[_Task])
    imported = {record.id: record.valid_annotations for record in _parse_tasks(directory, {_TASKS_FILE: tasks})[0]}

    def restore_flag(annotation: Annotation | Issue, originals: list[Annotation]) -> Annotation | Issue:
        if not isinstance(annotation, Annotation) or not any(original.is_ignored for original in originals):
            return annotation
        boxes = to_box_array([original.coordinates for original in originals])
        overlaps = compute_iou(to_box_array(annotation.coordinates), boxes)[0]
        closest = originals[overlaps.argmax()]
        is_same = closest.label == annotation.label and overlaps.max() >= _MIN_IGNORE_REGION_IOU
        return annotation._replace(is_ignored=is_same and closest.is_ignored)

    return [
        record._replace(annotations=[restore_flag(item, imported.get(record.id, [])) for item in record.annotations])
        for record in records
    ]


def write_dataset(writer: DatasetWriter) -> None:
    """Write `tasks.json`, with the boxes as predictions, and a labeling config for it."""
    names = list(writer.categories)
    if writer.has_ignore_regions:
        names += [name + IGNORE_LABEL_SUFFIX for name in writer.categories]
    labels = "".join(f"    <Label value={quoteattr(name)}/>\n" for name in names)
    header = '  <Header value="$query"/>\n' if writer.has_queries else ""
    writer.write_text(
        "labeling-config.xml",
        f'<View>\n{header}  <Image name="image" value="$image" zoom="true"/>\n'
        f'  <RectangleLabels name="label" toName="image">\n{labels}  </RectangleLabels>\n</View>\n',
    )
    records = (record for split in writer.splits for record in writer.iterate_records(split))
    with writer.open_file(_TASKS_FILE) as stream:
        write_json_array(stream, (_build_task(writer, record) for record in records))


def _build_task(writer: DatasetWriter, record: ExportRecord) -> _Task:
    results = []
    for index, (box, (x, y, width, height)) in enumerate(record.iterate_boxes(_EXTENT, "xywh")):
        label = box["label"] + IGNORE_LABEL_SUFFIX if box.get("ignore") else box["label"]
        result = {
            "id": f"box{index}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": record.size[0],
            "original_height": record.size[1],
            "image_rotation": 0,
            "value": {"x": x, "y": y, "width": width, "height": height, "rotation": 0, "rectanglelabels": [label]},
        }
        results.append(result | get_score_field(box))
    data = {"image": _LOCAL_FILES_PREFIX + quote(writer.move_image(record, join("images", record.split)))}
    if record.split:
        data["split"] = record.split
    if writer.has_queries:
        data |= {"query": ""} | record.query_fields
    scores = [box["confidence"] for box in record.records if "confidence" in box]
    task_score = {"score": min(scores)} if scores else {}  # Label Studio can sort the tasks by it.
    return {"data": data, "predictions": [{"model_version": "object-detection-vl", "result": results, **task_score}]}
