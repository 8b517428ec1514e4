"""`odvl check`."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import Count, PromptOptions, RewardOptions, SourceOptions, get_source_options
from object_detection_vl.config import PromptConfig
from object_detection_vl.errors import InputError
from object_detection_vl.utils.files import find_unused_path, write_atomic

if TYPE_CHECKING:
    from object_detection_vl.formats.issues import Issue
    from object_detection_vl.validation import ValidationReport

_TOKEN_MARGIN_FACTOR = 1.25
_TOKEN_MARGIN = 16
_MAX_LISTED_LABELS = 100
_MAX_LISTED_SIMILAR_ISSUES = 5


def check_source(
    source: str,
    *,
    sheet: Path | None = None,
    count: Count = 100,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    source_config: SourceOptions = None,
    prompt_config: PromptOptions = None,
    reward_config: RewardOptions = None,
) -> None:
    """Check a source before training. List its issues, and exit with 1 if one is an error.

    Args:
        source: A path, a Hugging Face ID, `facades`, a mix's TOML file or `module:factory`.
        sheet: The path of the contact sheet. By default, contact-sheet.jpg in the working directory.
        count: The number of samples to check in each split of an infinite source.
        as_json: Print one JSON object, with every issue.
        source_config: The settings of the source.
        prompt_config: The settings of the prompt.
        reward_config: The settings of the reward.
    """
    from object_detection_vl.core.visualization import build_contact_sheet
    from object_detection_vl.formats.own_outputs import CONTACT_SHEET_FILE, encode_contact_sheet
    from object_detection_vl.validation import validate_source

    if sheet and (sheet.exists() or sheet.suffix.lower() not in (".jpg", ".jpeg", ".png")):
        raise InputError(f"--sheet must be a .jpg or .png file that does not exist yet, got {sheet}.")
    prompt_config = prompt_config or PromptConfig()
    report = validate_source(source, prompt_config, reward_config, count, **get_source_options(source_config))
    if report.previews:
        sheet = sheet or find_unused_path(Path(CONTACT_SHEET_FILE))
        image = build_contact_sheet(report.previews)
        write_atomic(sheet, encode_contact_sheet(image, "PNG" if sheet.suffix.lower() == ".png" else "JPEG"))
    if as_json:
        print_lines(json.dumps(report.to_dict() | {"contact_sheet": str(sheet) if report.previews else None}))
    else:
        print_lines(*_format_report(report, prompt_config.image_size, sheet))
    if report.errors:
        sys.exit(1)


def _format_report(report: "ValidationReport", image_size: int, sheet: Path | None) -> Iterator[str]:
    if report.previews:
        yield from _format_statistics(report, image_size)
        yield f"Contact sheet: {sheet}\n"
    yield from _format_issues("warning", report.warnings)
    yield from _format_issues("error", report.errors)
    yield f"Errors: {len(report.errors)}." if report.errors else "This source will train."


def _format_issues(severity: str, issues: "list[Issue]") -> Iterator[str]:
    from object_detection_vl.validation.report import group_issues

    for group in group_issues(issues):
        prefix = f"{severity} [{group[0].code}]:"
        yield from (f"{prefix} {issue.message}" for issue in group[:_MAX_LISTED_SIMILAR_ISSUES])
        if len(group) > _MAX_LISTED_SIMILAR_ISSUES:
            yield f"{prefix} and {len(group) - _MAX_LISTED_SIMILAR_ISSUES} more like these. --json lists them all."


def _format_statistics(report: "ValidationReport", image_size: int) -> Iterator[str]:
    from object_detection_vl.validation.report import MIN_VISIBLE_SIDE

    splits = list(report.image_counts)
    labels = sorted({label for counts in report.box_counts.values() for label in counts})
    yield from _format_table(
        ["", *splits],
        ["images", *report.image_counts.values()],
        *(
            [f"  {label}", *(report.box_counts[split][label] for split in splits)]
            for label in labels[:_MAX_LISTED_LABELS]
        ),
        *([[f"  and {len(labels) - _MAX_LISTED_LABELS} more"]] if len(labels) > _MAX_LISTED_LABELS else []),
    )
    counts = report.boxes_per_sample
    unit = "tile" if report.tile_size else "image"
    if report.tile_size:
        yield f"The images are tiled at {report.tile_size} pixels. The figures below are for {len(counts)} tiles."
    yield f"Boxes per {unit}: median {median(counts):g}, maximum {max(counts)}; {counts.count(0)} {unit}s have none."
    yield (
        f"Boxes under {MIN_VISIBLE_SIDE} pixels on a side at image size {image_size}: "
        f"{report.small_box_count} of {sum(counts)}."
    )
    if tokens := report.answer_token_counts:
        limit = round(max(tokens) * _TOKEN_MARGIN_FACTOR) + _TOKEN_MARGIN
        yield f"Ground-truth answers need about {median(tokens):.0f} tokens, at most {max(tokens)}: allow {limit}."
    if rewards := report.ground_truth_rewards:
        yield (
            f"The dialect can express the ground truth of {len(rewards) - report.unattainable_count} of {len(rewards)} "
            f"{unit}s. Its mean reward, with rounded coordinates, is {fmean(rewards):.3f}.\n"
        )
    if report.blind_rewards:
        rows = [
            [f"  {strategy}", *(f"{median(values):.3f}" for values in by_reward.values())]
            for strategy, by_reward in report.blind_rewards.items()
        ]
        yield from _format_table(["Blind answers (median geometry)", *next(iter(report.blind_rewards.values()))], *rows)


def _format_table(*rows: Sequence[object]) -> Iterator[str]:
    name_width = max(len(str(row[0])) for row in rows)
    widths = [max(8, len(str(heading))) + 2 for heading in rows[0][1:]]
    for name, *cells in rows:
        yield f"{name!s:{name_width}}" + "".join(f"{cell!s:>{width}}" for cell, width in zip(cells, widths))
    yield ""
