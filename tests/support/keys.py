"""Answer keys from box records."""

from object_detection_vl import Boxes
from object_detection_vl.scoring import AnswerKey


def build_key(records, categories, dialect, image_size, **fields):
    return AnswerKey(Boxes.from_records(records), tuple(categories), dialect=dialect, image_size=image_size, **fields)
