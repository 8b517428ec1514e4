"""A classical detector behind an OpenAI-compatible endpoint, so that an evaluation runs with no model."""

from object_detection_vl.baseline.server import serve_chat_completions
from object_detection_vl.baseline.window_detector import MODEL_NAME, generate_reply

__all__ = ["MODEL_NAME", "generate_reply", "serve_chat_completions"]
