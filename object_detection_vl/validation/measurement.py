"""Measure samples as a model receives them: box sizes, answer lengths and rewards."""

import re
from statistics import fmean
from typing import Any

from object_detection_vl.config import PromptConfig, RewardConfig
from object_detection_vl.core.box_ops import compute_sizes
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.visualization import CONTACT_SHEET_SAMPLE_COUNT, Preview
from object_detection_vl.dialects import MAX_BOXES, ParseResult
from object_detection_vl.errors import InputError, RewardError
from object_detection_vl.evaluation.example import build_example
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.registries import REWARDS
from object_detection_vl.scoring import AnswerKey, score
from object_detection_vl.scoring.blind_baselines import build_blind_predictions
from object_detection_vl.validation.report import MIN_VISIBLE_SIDE, ValidationReport

_BLIND_SAMPLE_COUNT = 100
_MAX_SMALL_BOX_FRACTION = 0.8
_MIN_PERFECT_GEOMETRY = 0.999
# This splits text about as Qwen's tokenizer does, which has one token for each digit.
_TOKEN_PATTERN = re.compile(r"\d| (?=\d)|[A-Za-z]{1,6}|[!-/:-@\[-`{-~]{1,3}|\S")


class SampleMeter:
    """Adds the measurements of about `sample_count` samples to `report`."""

    def __init__(self, report: ValidationReport, prompt: PromptConfig, reward: RewardConfig, sample_count: int) -> None:
        self._report = report
        self._prompt = prompt
        self._reward = reward
        self._sample_count = sample_count
        self._index = 0
        self._previous_boxes = Boxes()
        self._true_geometry: list[float] = []
        self._failures: dict[IssueCode, Issue] = {}

    def measure_sample(self, sample: Sample) -> None:
        """Build the prompt of `sample`, and score its ground truth and the blind predictions."""
        report = self._report
        preview_index = len(report.previews) * self._sample_count // CONTACT_SHEET_SAMPLE_COUNT
        if len(report.previews) < CONTACT_SHEET_SAMPLE_COUNT and self._index >= preview_index:
            report.previews.append(Preview(sample.image, sample.boxes, sample.query or sample.id))
        report.boxes_per_sample.append(len(sample.boxes))
        try:
            key = build_example(sample, self._prompt).key
            shorter_sides = compute_sizes(sample.boxes.to_pixels(key.image_size)).min(axis=1)
            report.small_box_count += int((shorter_sides.round() < MIN_VISIBLE_SIDE).sum())
            self._score_ground_truth(sample, key)
        except InputError as error:
            code = IssueCode.INVALID_REWARD if isinstance(error, RewardError) else IssueCode.INVALID_PROMPT
            self._failures.setdefault(code, Issue(code, f"{sample.id}: {error}"))
        self._index += 1

    def list_issues(self) -> list[Issue]:
        """Return the issues that concern all measured samples."""
        report = self._report
        issues = list(self._failures.values())
        box_count = sum(report.boxes_per_sample)
        if not box_count:
            issues.append(Issue(IssueCode.NO_BOXES, "No sample has a box."))
        elif report.small_box_count > _MAX_SMALL_BOX_FRACTION * box_count:
            message = (
                f"{report.small_box_count} of {box_count} boxes are too small to see at image_size="
                f"{self._prompt.image_size}. Check box_format, increase image_size, or set a smaller tile_size."
            )
            issues.append(Issue(IssueCode.BOXES_TOO_SMALL, message))
        is_custom = self._reward.reward not in REWARDS
        for strategy, rewards in report.blind_rewards.items():
            values = rewards.get(self._reward.reward)
            if is_custom and values and fmean(values) >= fmean(self._true_geometry):
                message = f"{self._reward.reward} scores {strategy!r} at least as high as the ground truth."
                issues.append(Issue(IssueCode.WEAK_REWARD, message))
        return issues

    def _score_ground_truth(self, sample: Sample, key: AnswerKey) -> None:
        report = self._report
        answer = key.format_answer()
        report.answer_token_counts.append(len(_TOKEN_PATTERN.findall(answer)) + len(sample.boxes))
        result = key.score(answer, self._reward)
        report.ground_truth_rewards.append(result.total)
        is_perfect = self._reward.reward in REWARDS and result.format == 1 and result.geometry > _MIN_PERFECT_GEOMETRY
        if not is_perfect and not key.is_max_reward_attainable():
            report.unattainable_count += 1
            reason = ", ".join(result.parse_result.problems) or f"the dialect {key.dialect} cannot express it"
            message = f"{sample.id}: the ground truth does not get the maximum reward ({reason})."
            report.issues.append(Issue(IssueCode.UNATTAINABLE_REWARD, message))
        # Scoring needs memory for each pair of boxes, and no answer may have more than `MAX_BOXES`.
        if 0 < len(sample.boxes) <= MAX_BOXES and self._index % max(1, self._sample_count // _BLIND_SAMPLE_COUNT) == 0:
            self._true_geometry.append(result.geometry)
            self._score_blind_predictions(sample.boxes, key)

    def _score_blind_predictions(self, ground_truth: Boxes, key: AnswerKey) -> None:
        options: dict[str, Any] = {"labels": key.label_comparison, **self._reward.get_reward_options()}
        del options["reward"]
        for strategy, boxes in build_blind_predictions(ground_truth, self._previous_boxes).items():
            for name in dict.fromkeys([*REWARDS, self._reward.reward]):
                result = score(ParseResult(boxes), ground_truth, name, **options)
                self._report.blind_rewards[strategy][name].append(result.geometry)
        self._previous_boxes = ground_truth
