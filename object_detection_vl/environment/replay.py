"""`vf-replay`: score a stored run again, with no model and no source."""

import asyncio
import json
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import verifiers.v1 as vf
from pydantic import AliasChoices, Field, SerializeAsAny, ValidationError, model_validator
from pydantic_config import BaseConfig, cli
from verifiers.v1.cli.output import write_config
from verifiers.v1.cli.resolve import plugin_errors
from verifiers.v1.episode import WireEpisode
from verifiers.v1.utils.loaders import narrow_plugin_field, taskset_config_type

from object_detection_vl.environment.env import ENVIRONMENT_ID
from object_detection_vl.environment.resume import read_saved_config
from object_detection_vl.environment.runner import check_no_traces, serialize_episode
from object_detection_vl.environment.summary import RunSummary
from object_detection_vl.environment.taskset import DetectionConfig
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import TRACES_FILE
from object_detection_vl.utils.files import find_unused_path, lock_directory, open_atomic


class ReplayConfig(BaseConfig):
    """Score a stored run again: vf-replay RUN [-o DIRECTORY] [--taskset.task.reward NAME] [options] [@ file.toml]."""

    taskset: SerializeAsAny[DetectionConfig] = DetectionConfig(id=ENVIRONMENT_ID)
    """By default, the run's own. Only the reward's settings, `taskset.task`, have an effect."""
    output_dir: Path | None = Field(None, validation_alias=AliasChoices("output_dir", "o"))
    """By default, a new directory beside the run."""
    num_traces: int | None = Field(None, ge=1, validation_alias=AliasChoices("num_traces", "n"))
    """The number of episodes to score. By default, all."""

    @model_validator(mode="before")
    @classmethod
    def _narrow_taskset(cls, data: Any) -> Any:
        narrow_plugin_field(data, "taskset", taskset_config_type)
        return data


def parse_replay_arguments(arguments: list[str]) -> tuple[Path, ReplayConfig]:
    """Return the run's directory and the settings: the run's own taskset, overridden by the flags."""
    if not arguments or arguments[0].startswith(("-", "@")):
        cli(ReplayConfig, args=["--help"], prog="vf-replay", description=ReplayConfig.__doc__)
    run_directory = Path(arguments[0])
    if not (run_directory / TRACES_FILE).is_file():
        raise InputError(f"{run_directory} is not a run: it has no {TRACES_FILE}.")
    saved = read_saved_config(run_directory)
    taskset = saved.get("taskset") or saved.get("env", {}).get("taskset") or {"id": ENVIRONMENT_ID}
    with tempfile.TemporaryDirectory() as directory, plugin_errors():
        defaults_file = Path(directory, "taskset.json")
        defaults_file.write_text(
            json.dumps({"taskset": {name: taskset[name] for name in ("id", "task") if name in taskset}})
        )
        return run_directory, cli(ReplayConfig, args=["@", str(defaults_file), *arguments[1:]], prog="vf-replay")


def replay_run(run_directory: Path, config: ReplayConfig) -> tuple[RunSummary, Path]:
    """Write the run with new scores to a new directory, and return its summary and that directory."""
    resolved = run_directory.resolve()
    output_directory = config.output_dir or find_unused_path(resolved.with_name(f"{resolved.name}-replay"))
    summary = RunSummary()
    with lock_directory(output_directory):
        check_no_traces(output_directory, "Choose another directory with -o.")
        asyncio.run(_rescore_episodes(run_directory / TRACES_FILE, output_directory / TRACES_FILE, config, summary))
        write_config(config, output_directory, "replay.json")
    return summary, output_directory


async def _rescore_episodes(source_file: Path, output_file: Path, config: ReplayConfig, summary: RunSummary) -> None:
    task_class = vf.load_taskset(config.taskset).task_type()
    with source_file.open("rb") as lines, open_atomic(output_file) as output:
        for line_number, line in enumerate(islice(lines, config.num_traces), 1):
            if not line.strip():
                continue
            if not line.endswith(b"\n"):
                summary.warnings.append(f"The truncated last line of {source_file} was skipped.")
                continue
            try:
                episode = WireEpisode.model_validate_json(line)
            except ValidationError:
                raise InputError(f"{source_file}, line {line_number} is not an episode. Remove the line.") from None
            if episode.ok:
                for trace in episode.traces:
                    data = task_class.data_type().model_validate(trace.task.data.model_dump())
                    await task_class(data, config.taskset.task).rescore(trace)
                line = serialize_episode(episode)
            output.write(line)
            summary.add_episode(msgspec.json.decode(line))
