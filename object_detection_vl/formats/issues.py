"""Typed findings about a dataset. Readers produce them, and `odvl check` reports them."""

from enum import StrEnum, auto
from typing import NamedTuple, Self

from object_detection_vl.errors import InputError


class IssueCode(StrEnum):
    """The kind of an issue. Each is an error unless `Issue.is_error` says otherwise."""

    AMBIGUOUS_BOX_FORMAT = auto()
    AMBIGUOUS_CROWD = auto()
    AMBIGUOUS_FORMAT = auto()
    AMBIGUOUS_ORIENTATION = auto()
    AMBIGUOUS_QUERIES = auto()
    BOXES_TOO_SMALL = auto()
    CLASS_COLLISION = auto()
    DUPLICATE_BOX = auto()
    DUPLICATE_IMAGE_RECORD = auto()
    EMPTY_BOX = auto()
    INCOMPLETE_LABELS = auto()
    INVALID_ANNOTATION = auto()
    INVALID_CLASS_NAMES = auto()
    INVALID_FILE = auto()
    INVALID_PROMPT = auto()
    INVALID_REWARD = auto()
    INVALID_SAMPLE = auto()
    MISSING_IMAGE = auto()
    MISSING_LABEL_FILES = auto()
    MISSING_SPLIT = auto()
    NO_BOXES = auto()
    NO_LABELS = auto()
    NONDETERMINISTIC_SAMPLE = auto()
    OUTSIDE_DATASET = auto()
    SIZE_MISMATCH = auto()
    SPLIT_LEAKAGE = auto()
    UNATTAINABLE_REWARD = auto()
    UNREADABLE_IMAGE = auto()

    BACKGROUND_IMAGES = auto()
    CLIPPED_BOX = auto()
    INTERPRETATION = auto()
    SHARED_ORIGINAL = auto()
    SKIPPED_DATA = auto()
    WEAK_REWARD = auto()


_WARNING_CODES = frozenset(
    {
        IssueCode.BACKGROUND_IMAGES,
        IssueCode.CLIPPED_BOX,
        IssueCode.INTERPRETATION,
        IssueCode.SHARED_ORIGINAL,
        IssueCode.SKIPPED_DATA,
        IssueCode.WEAK_REWARD,
    }
)


class DatasetError(InputError):
    """An `InputError` with an issue code."""

    def __init__(self, code: IssueCode, message: str) -> None:
        super().__init__(code, message)  # Both arguments are needed to unpickle it from a worker process.
        self.code = code

    def __str__(self) -> str:
        return self.args[1]


class Issue(NamedTuple):
    """An error or a warning. `message` names the file and row, the value and the fix."""

    code: IssueCode
    message: str

    @classmethod
    def from_error(cls, error: InputError, default_code: IssueCode) -> Self:
        """Convert `error`, with `default_code` unless it has a code."""
        return cls(error.code if isinstance(error, DatasetError) else default_code, str(error))

    @property
    def is_error(self) -> bool:
        """Whether the issue makes labels, splits or scores wrong."""
        return self.code not in _WARNING_CODES

    def to_error(self) -> DatasetError:
        """Return the issue as an exception."""
        return DatasetError(self.code, self.message)
