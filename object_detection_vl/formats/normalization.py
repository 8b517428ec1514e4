"""Convert a record's annotations to 0-1000 on its upright image. Every format's boxes pass through here."""

from dataclasses import dataclass, field

from object_detection_vl.config import LabelOrientation
from object_detection_vl.core.box_ops import (
    COORDINATE_MAX,
    FloatArray,
    ImageSize,
    convert_to_xyxy,
    normalize_coordinates,
    to_box_array,
)
from object_detection_vl.core.images import ImageHeader
from object_detection_vl.formats.base import Annotation, ImageRecord
from object_detection_vl.formats.box_formats import MAX_OVERHANG
from object_detection_vl.formats.geometry import compute_rotated_bounds
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode

_ASPECT_RATIO_TOLERANCE = 0.02
_MAX_OVERHANG = MAX_OVERHANG * COORDINATE_MAX
# For each EXIF orientation: whether the axes are swapped, and then whether x and y are mirrored.
_EXIF_TRANSFORMS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass
class NormalizedAnnotations:
    """The valid annotations of an image, as x1, y1, x2, y2 on 0-1000, and the issues with the others."""

    annotations: list[Annotation] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)

    def raise_first_error(self, tolerated_codes: frozenset[IssueCode]) -> None:
        """Raise `DatasetError` if the ground truth is wrong. The boxes with `tolerated_codes` are only dropped."""
        for issue in self.issues:
            if issue.is_error and issue.code not in tolerated_codes:
                raise issue.to_error()


def normalize_annotations(
    record: ImageRecord, header: ImageHeader | None, orientation: LabelOrientation | None = None
) -> NormalizedAnnotations:
    """Normalize `record`. Without a `header`, as for a corrupt image, only what the labels determine is checked."""
    result = NormalizedAnnotations(issues=[issue for issue in record.annotations if isinstance(issue, Issue)])
    annotations = record.valid_annotations
    corners = _compute_corners(record, annotations)
    image_size = None
    exif_orientation = 1
    if header:
        try:
            orientation = _resolve_orientation(record, header, corners, orientation)
        except DatasetError as error:
            result.issues.append(Issue(error.code, str(error)))
        image_size = header.stored_size if orientation == "stored" else header.size
        exif_orientation = header.orientation if orientation == "stored" else 1
    extent = record.extent or record.labeled_size or image_size
    if extent is None:
        return result
    boxes = _apply_exif_orientation(normalize_coordinates(corners, extent), exif_orientation)
    for annotation, box, clipped in zip(annotations, boxes.tolist(), boxes.clip(0.0, COORDINATE_MAX).tolist()):
        issue = _check_box(annotation, box, clipped, is_in_pixels=record.extent is None)
        if issue:
            result.issues.append(issue)
        if not issue or not issue.is_error:
            result.annotations.append(Annotation(annotation.location, annotation.label, clipped, annotation.is_ignored))
    return result


def _compute_corners(record: ImageRecord, annotations: list[Annotation]) -> FloatArray:
    corners = convert_to_xyxy(to_box_array([annotation.coordinates for annotation in annotations]), record.layout)
    for index, annotation in enumerate(annotations):
        if annotation.layout:
            corners[index] = convert_to_xyxy(annotation.coordinates, annotation.layout)
        if annotation.rotation:
            corners[index] = compute_rotated_bounds(corners[index].tolist(), annotation.rotation)
    return corners


def _resolve_orientation(
    record: ImageRecord, header: ImageHeader, corners: FloatArray, requested: LabelOrientation | None
) -> LabelOrientation:
    if record.labeled_size:
        sizes: dict[LabelOrientation, ImageSize] = {"upright": header.size, "stored": header.stored_size}
        matching = [name for name, size in sizes.items() if _has_same_aspect_ratio(record.labeled_size, size)]
        if not matching:
            labeled, actual = ("{}x{}".format(*size) for size in (record.labeled_size, header.size))
            message = f"{record.id} was labeled at {labeled} but is {actual}. Restore the image, or correct that size."
            raise DatasetError(IssueCode.SIZE_MISMATCH, message)
        return requested if requested in matching else matching[0]
    if requested or record.is_upright or header.orientation == 1 or not len(corners):
        return requested or "upright"
    if record.extent is None:
        fits_upright = _is_within(corners, header.size)
        if fits_upright != _is_within(corners, header.stored_size):
            return "upright" if fits_upright else "stored"
    raise DatasetError(
        IssueCode.AMBIGUOUS_ORIENTATION,
        f"{record.id} has the EXIF orientation {header.orientation}, and its labels do not record whether the labeling "
        "tool applied it. Set label_orientation to upright (it did) or stored (it did not).",
    )


def _is_within(corners: FloatArray, size: ImageSize) -> bool:
    return bool(normalize_coordinates(corners, size).max() <= COORDINATE_MAX + _MAX_OVERHANG)


def _has_same_aspect_ratio(first: ImageSize, second: ImageSize) -> bool:
    return abs(first[0] * second[1] - first[1] * second[0]) <= _ASPECT_RATIO_TOLERANCE * first[0] * second[1]


def _apply_exif_orientation(boxes: FloatArray, orientation: int) -> FloatArray:
    is_transposed, *is_mirrored = _EXIF_TRANSFORMS[orientation]
    if is_transposed:
        boxes = boxes[:, [1, 0, 3, 2]]
    for axis in (0, 1):
        if is_mirrored[axis]:
            boxes[:, [axis, axis + 2]] = COORDINATE_MAX - boxes[:, [axis + 2, axis]]
    return boxes


def _check_box(annotation: Annotation, box: list[float], clipped: list[float], *, is_in_pixels: bool) -> Issue | None:
    x1, y1, x2, y2 = box
    code = IssueCode.INVALID_ANNOTATION
    if x1 > x2 or y1 > y2:
        problem = "has a negative width or height. Correct its corners."
    elif x1 == x2 or y1 == y2:
        code = IssueCode.EMPTY_BOX
        problem = "is empty, so its object is unlabeled. Redraw or remove it."
    elif clipped[0] == clipped[2] or clipped[1] == clipped[3]:
        problem = "lies outside the image. Correct or remove it."
    elif is_in_pixels and max(annotation.coordinates) <= 1 and any(value % 1 for value in annotation.coordinates):
        code = IssueCode.AMBIGUOUS_BOX_FORMAT
        problem = "is in fractions of the image, but pixels are expected. Multiply it by the image's size."
    elif min(box) < -_MAX_OVERHANG or max(box) > COORDINATE_MAX + _MAX_OVERHANG:
        code = IssueCode.CLIPPED_BOX
        problem = "exceeds the image, and is clipped."
    else:
        return None
    return Issue(code, f"{annotation.location}: the box {list(annotation.coordinates)} {problem}")
