"""Matching, rewards, metrics and advantages. Evaluation and every trainer share one `score`."""

from object_detection_vl.scoring.answer_key import AnswerKey
from object_detection_vl.scoring.scorer import Score, score

__all__ = ["AnswerKey", "Score", "score"]
