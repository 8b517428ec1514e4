"""`odvl check`: find what would make training on a source wrong, and measure what a trainer needs to know."""

from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.validation.checks import validate_source
from object_detection_vl.validation.report import ValidationReport

__all__ = ["Issue", "IssueCode", "ValidationReport", "validate_source"]
