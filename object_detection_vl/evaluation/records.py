"""Read stored evaluations, whichever program wrote them, as `Rollout` records. Images stay on disk until needed."""

import base64
import copy
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zstandard

from object_detection_vl.core.box_ops import COORDINATE_MAX, ImageSize, to_box_array
from object_detection_vl.core.boxes import Boxes, BoxRecord
from object_detection_vl.dialects import ParseIssue, ParseResult
from object_detection_vl.errors import InputError
from object_detection_vl.scoring import AnswerKey, Score, score
from object_detection_vl.scoring.confidence import find_confident_boxes

TRACES_FILE = "traces.jsonl"
ROLLOUTS_SUFFIX = ".rollouts.jsonl"
EVALUATION_FILE = f"eval{ROLLOUTS_SUFFIX}"
"""The results of `odvl eval`."""
CURVES_FILE = "curves.jsonl"
VALIDATION_FILE = "validation.jsonl"
SFT_DIRECTORY = "sft"
STAGE_PREFIXES = ("before", "sft", "after")
"""The evaluations of a training run: the base model, the supervised stage if GRPO follows it, and the result."""
_PRIME_RL_TRACES_GLOB = "monitors/file/traces/stream/*.jsonl*"
_BLOB_SCHEME = "vf-blob://"

CurveRows = list[dict[str, Any]]


class Detection(msgspec.Struct, omit_defaults=True):
    """The objects that were derived from a rollout's replies, or that another detector found.

    Attributes:
        boxes: The records of every box on 0-1000, with any confidence. Another detector's may exceed that range.
        original_size: The size of the original image, in pixels.
        min_confidence: The boxes below it count only for mAP.
        issues: Why a reply is not clean.
        has_answer: Whether the model gave boxes or explicitly gave none.
        reply_count: The number of replies that the boxes come from.
        image_number: Orders the images as COCO's evaluation does, which breaks ties between scores by it.
        seconds: The time that the image took.
        token_count: The number of generated tokens.
    """

    boxes: list[BoxRecord]
    original_size: ImageSize
    min_confidence: float = 0.0
    issues: list[str] = []
    has_answer: bool = True
    reply_count: int = 1
    image_number: int | None = None
    seconds: float | None = None
    token_count: int | None = None

    def get_boxes(self) -> Boxes:
        """Return every box, clipped to the image."""
        xyxy = to_box_array([box["bbox_2d"] for box in self.boxes]).clip(0, COORDINATE_MAX)
        confidence = np.array([box.get("confidence", np.nan) for box in self.boxes])
        labels = tuple(box["label"] for box in self.boxes)
        return Boxes(xyxy, labels, confidence=None if np.isnan(confidence).all() else confidence)


class Rollout(msgspec.Struct, omit_defaults=True):
    """One reply to one sample: a line of a training run's `*.rollouts.jsonl`, and the reduction of a trace.

    `key` is an `AnswerKey`, `image` is a data URL, and `error` is set for a failed request, which has no reply.
    """

    id: str
    digest: str
    model: str = ""
    key: Any = None
    reply: str = ""
    reward: float = 0.0
    reward_settings: dict[str, Any] = {}
    truncated: bool = msgspec.field(name="cut_off", default=False)
    style: str = ""
    image: str = ""
    error: str | None = None
    prompt: str = ""
    sampling: dict[str, Any] = {}
    detection: Detection | None = None

    def __post_init__(self) -> None:
        if isinstance(self.key, dict):
            self.key = AnswerKey.from_dict(self.key)

    def to_json_line(self) -> bytes:
        """Return the line that stores the rollout."""
        stored = copy.copy(self)
        stored.key = self.key and self.key.to_dict()
        return msgspec.json.encode(stored) + b"\n"

    @property
    def has_whole_reply(self) -> bool:
        """Whether `reply` is one reply to the whole sample, and not several joined ones or none."""
        return self.detection is None or self.detection.reply_count == 1

    def get_key(self) -> AnswerKey:
        """Return the answer key of a rollout that did not fail."""
        assert self.key is not None
        return self.key

    def rescore(self, *, with_all_boxes: bool = False) -> Score:
        """Match the predictions again, for their metrics. A stored reward function is never imported or run."""
        key = self.get_key()
        detection = self.detection
        if detection is None:
            return key.score(self.reply, truncated=self.truncated)
        boxes = detection.get_boxes()
        if not with_all_boxes:
            boxes = boxes.select(find_confident_boxes(boxes, detection.min_confidence))
        issues = tuple(ParseIssue[name] for name in detection.issues)
        parse_result = ParseResult(boxes, issues, self.truncated, has_empty_list=detection.has_answer and not boxes)
        return score(parse_result, key.boxes, labels=key.label_comparison)


@dataclass
class Run:
    """One evaluation.

    Attributes:
        name: Its name in reports.
        rollouts: The scored rollouts, without their images.
        locations: The file and line index of each rollout.
        errors: The message of each failed request.
        truncated_line_count: The number of incomplete lines, which were skipped.
    """

    name: str
    rollouts: list[Rollout] = field(default_factory=list)
    locations: list[tuple[Path, int]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    truncated_line_count: int = 0

    @property
    def is_from_odvl(self) -> bool:
        """Whether `odvl train` or `odvl eval` wrote the rollouts, and not verifiers."""
        return any(file.name.endswith(ROLLOUTS_SUFFIX) for file, _ in self.locations[:1])

    def iterate_images(self, indices: list[int]) -> Iterator[tuple[int, str]]:
        """Yield each of the rollout `indices` with its image as a data URL, reading each file once."""
        requested: dict[tuple[Path, int], list[int]] = {}
        for index in indices:
            requested.setdefault(self.locations[index], []).append(index)
        for file in {file for file, _ in requested}:
            for line_index, line in enumerate(_iterate_lines(file)):
                for index in requested.get((file, line_index), ()):
                    yield index, _resolve_blob(file, _decode_line(file, line)[0].image)


def read_runs(path: Path) -> tuple[list[Run], dict[str, CurveRows]]:
    """Return the evaluations stored at `path`, and the training curves of each stage."""
    name = path.resolve().name
    if path.is_file():
        return [_read_run(path.resolve().parent.name if name == TRACES_FILE else name, [path])], {}
    trace_files = [*path.glob(TRACES_FILE), *path.glob(EVALUATION_FILE)] or sorted(path.glob(_PRIME_RL_TRACES_GLOB))
    if trace_files:
        return [_read_run(name, trace_files)], {}
    stage_files = sorted(path.glob(f"*{ROLLOUTS_SUFFIX}"), key=_get_stage_order)
    curves = read_stage_curves(path, CURVES_FILE)
    if not stage_files and not curves:
        nested_file = next(path.glob(f"*/{TRACES_FILE}"), None)
        hint = f" Did you mean {nested_file.parent}?" if nested_file else ""
        raise InputError(f"{path} is not a run: it has no {TRACES_FILE} and no training results.{hint}")
    return [_read_run(f"{name}: {file.name.removesuffix(ROLLOUTS_SUFFIX)}", [file]) for file in stage_files], curves


def read_stage_curves(run_directory: Path, file_name: str) -> dict[str, CurveRows]:
    """Return the rows of `CURVES_FILE` or `VALIDATION_FILE` for each stage of a training run that has the file."""
    files = {"supervised": run_directory / SFT_DIRECTORY / file_name, "GRPO": run_directory / file_name}
    return {stage: read_curves(file) for stage, file in files.items() if file.is_file()}


def describe_validation(stage: str, rows: CurveRows) -> str:
    """Return sentences with the score at each validated step of `stage`, and the step whose weights were kept."""
    scores = ", ".join(f"{row['score']:.3f} at step {row['step']}" for row in rows)
    text = f"The {stage} stage's {rows[-1]['metric']}: {scores}."
    kept_step = next((row["step"] for row in rows if row.get("is_kept")), None)
    if kept_step == 0:
        return f"{text} No step was better than the start, so step 0 was kept: this stage's training was discarded."
    return text if kept_step is None else f"{text} The weights of step {kept_step} were kept."


def read_curves(file: Path) -> CurveRows:
    """Return one row for each logged step. A resumed run logs some steps twice, and the later row is kept."""
    complete_lines = file.read_bytes().split(b"\n")[:-1]
    return list({row["step"]: row for row in map(msgspec.json.decode, complete_lines)}.values())


def convert_episode(episode: Mapping[str, Any]) -> list[Rollout]:
    """Return one rollout for each trace of a serialized verifiers episode, or one error for a failed episode."""
    task = episode["task"]["data"]
    if not episode["ok"]:
        trace_errors = [error for trace in episode["traces"] for error in trace["errors"]]
        errors = trace_errors or episode["errors"]
        return [Rollout(task["id"], task["digest"], error=errors[-1]["message"] if errors else "unknown error")]
    return [_convert_trace(trace) for trace in episode["traces"]]


def _convert_trace(trace: Mapping[str, Any]) -> Rollout:
    task = trace["task"]["data"]
    messages = [node["message"] for node in trace["nodes"]]
    user_parts = next(message["content"] for message in messages if message["role"] == "user")
    system_texts = [message["content"] for message in messages if message["role"] == "system"]
    replies = [message.get("content") or "" for message in messages if message["role"] == "assistant"]
    rewards = {name: part for name, part in trace["rewards"].items() if part}
    extra_weights = {name: part["weight"] for name, part in rewards.items() if name not in ("format", "geometry")}
    agent_config = trace["agent"]["config"]
    return Rollout(
        id=task["id"],
        digest=task["digest"],
        model=agent_config.get("model", ""),
        key=task["answer_key"],
        reply=replies[-1] if replies else "",
        reward=sum(part["score"] * part["weight"] for part in rewards.values()),
        reward_settings=trace["info"]["reward"] | ({"extra_rewards": extra_weights} if extra_weights else {}),
        truncated=bool(trace["metrics"]["truncated"]),
        style=task.get("style") or "",
        image=next(part["image_url"]["url"] for part in user_parts if "image_url" in part),
        prompt="\n\n".join([*system_texts, *(part["text"] for part in user_parts if "text" in part)]),
        sampling={name: value for name, value in (agent_config.get("sampling") or {}).items() if value is not None},
    )


def _get_stage_order(file: Path) -> tuple[str, int]:
    stage, _, evaluation_name = file.name.partition("-")
    return evaluation_name, STAGE_PREFIXES.index(stage) if stage in STAGE_PREFIXES else len(STAGE_PREFIXES)


def _read_run(name: str, files: list[Path]) -> Run:
    run = Run(name)
    for file in files:
        for line_index, line in enumerate(_iterate_lines(file)):
            try:
                rollouts = _decode_line(file, line)
            except (msgspec.ValidationError, InputError, KeyError, IndexError, TypeError, StopIteration):
                raise InputError(f"{file}, line {line_index + 1} is not a rollout of object-detection-vl.") from None
            except msgspec.DecodeError:  # The run is still being written, or was killed.
                if line.strip():
                    run.truncated_line_count += 1
                continue
            for rollout in rollouts:
                if rollout.error is None:
                    run.rollouts.append(msgspec.structs.replace(rollout, image=""))
                    run.locations.append((file, line_index))
                else:
                    run.errors.append(rollout.error)
    return run


def _iterate_lines(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        if file.suffix == ".zst":
            yield from io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True))
        else:
            yield from stream


def _decode_line(file: Path, line: bytes) -> list[Rollout]:
    if file.name.endswith(ROLLOUTS_SUFFIX):
        return [msgspec.json.decode(line, type=Rollout)]
    return convert_episode(msgspec.json.decode(line))


def _resolve_blob(file: Path, url: str) -> str:
    """Replace a `vf-blob://` reference with a data URL, from the `blobs` directory of the run that contains `file`."""
    name = url.removeprefix(_BLOB_SCHEME)
    if name == url or not name.replace(".", "", 1).isalnum():
        return url
    candidates = (directory / "blobs" / name[:2] / name for directory in file.resolve().parents[:5])
    blob = next((candidate for candidate in candidates if candidate.is_file()), None)
    return f"data:;base64,{base64.b64encode(blob.read_bytes()).decode()}" if blob else url
