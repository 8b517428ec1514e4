"""How each model family is prompted, and how its replies are parsed."""

from object_detection_vl.dialects.base import Dialect
from object_detection_vl.dialects.issues import ParseIssue
from object_detection_vl.dialects.parser import ParseResult, parse
from object_detection_vl.dialects.prompt import Prompt, build_prompt
from object_detection_vl.dialects.resolution import resolve_dialect
from object_detection_vl.dialects.scanner import MAX_BOXES

__all__ = ["MAX_BOXES", "Dialect", "ParseIssue", "ParseResult", "Prompt", "build_prompt", "parse", "resolve_dialect"]
