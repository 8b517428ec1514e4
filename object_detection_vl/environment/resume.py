"""Decide which stored episodes a resumed run keeps."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from object_detection_vl.config import PromptConfig, RewardConfig
from object_detection_vl.environment.task import REWARD_CODE_KEY, DetectionTaskConfig
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import TRACES_FILE
from object_detection_vl.utils.files import open_atomic
from object_detection_vl.utils.identity import list_differing_settings

SET_ASIDE_FILE = "traces.set-aside.jsonl"

TaskIdentity = tuple[str, str]
"""A sample's ID and digest."""


def read_saved_config(run_directory: Path) -> dict[str, Any]:
    """Return the resolved config that vf-eval, vf-run or vf-replay stored, or `{}`."""
    files = (run_directory / "configs/resolved" / name for name in ("eval.json", "run.json", "replay.json"))
    file = next((file for file in files if file.is_file()), None)
    return json.loads(file.read_bytes()) if file else {}


def check_same_evaluation(run_directory: Path, config: dict[str, Any]) -> None:
    """Raise `InputError` if `config` would mix the stored rollouts with another model's, prompt's or reward's."""
    saved = read_saved_config(run_directory)
    if saved and (names := list_differing_settings(_get_score_settings(saved), _get_score_settings(config))):
        raise InputError(
            f"{run_directory} was run with other settings ({', '.join(names)}). Choose another --run.name."
        )


def keep_matching_episodes(
    run_directory: Path,
    remaining: Counter[TaskIdentity],
    image_digests: dict[TaskIdentity, str | None],
    reward_code_digest: str,
    on_kept: Callable[[dict[str, Any]], None],
) -> int:
    """Keep the successful episodes that `remaining` still needs, decrementing it, and return the number of others.

    The others (failed, truncated, surplus, of a changed sample, or scored by other reward code) are appended to
    `traces.set-aside.jsonl` before the traces are replaced, so nothing is lost.
    """
    traces_file = run_directory / TRACES_FILE
    set_aside_count = 0
    if not traces_file.exists():
        return 0
    with open_atomic(traces_file) as kept_file, traces_file.open("rb") as lines:
        for line in lines:
            complete_line = line.rstrip(b"\r\n") + b"\n"
            try:
                episode = msgspec.json.decode(line)
                identity = episode["task"]["data"]["id"], episode["task"]["data"]["digest"]
                code_digests = {trace["info"].get(REWARD_CODE_KEY, "") for trace in episode["traces"]}
                is_same_image = episode["task"]["data"].get("image_digest") in (None, image_digests.get(identity))
                is_current = is_same_image and code_digests == {reward_code_digest}
                is_kept = episode["ok"] and remaining[identity] > 0 and is_current
            except (msgspec.DecodeError, KeyError, TypeError):
                is_kept = False
            if is_kept:
                remaining[identity] -= 1
                kept_file.write(complete_line)
                on_kept(episode)
            elif line.strip():
                with (run_directory / SET_ASIDE_FILE).open("ab") as set_aside_file:
                    set_aside_file.write(complete_line)
                set_aside_count += 1
    return set_aside_count


def _get_score_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that change a sample's score and that its digest does not cover."""
    env = config.get("env", {})
    taskset = env.get("taskset", {})
    task = taskset.get("task", {})
    return {
        "model": config.get("model"),
        "env.id": env.get("id") or None,
        **{f"sampling.{name}": value for name, value in config.get("sampling", {}).items()},
        **{name: taskset.get(name) for name in PromptConfig.model_fields},
        **{name: task.get(name) or None for name in (*RewardConfig.model_fields, "rewards", "judges")},
        **{name: value for name, value in task.items() if name not in DetectionTaskConfig.model_fields},  # A preset's.
    }
