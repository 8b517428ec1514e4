"""`vf-eval`: run verifiers' episodes with bounded memory, and append each to the run's traces."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import verifiers.v1 as vf
from tqdm import tqdm
from verifiers.v1.cli.output import write_config, write_launch_toml
from verifiers.v1.trace import EvalRunInfo
from verifiers.v1.utils.concurrency import gather_owned
from verifiers.v1.utils.interrupt import run_interruptible
from verifiers.v1.utils.logging import setup_logging
from verifiers.v1.utils.trace_store import RECORD_EXCLUDE

from object_detection_vl.dialects import resolve_dialect
from object_detection_vl.environment.endpoint import redact_episode, redact_logs
from object_detection_vl.environment.env import check_reward_errors
from object_detection_vl.environment.eval_config import EvalConfig
from object_detection_vl.environment.resume import (
    SET_ASIDE_FILE,
    TaskIdentity,
    check_same_evaluation,
    keep_matching_episodes,
)
from object_detection_vl.environment.summary import RunSummary
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import TRACES_FILE
from object_detection_vl.utils.files import lock_directory

LOG_FILE = "logs/eval.log"


def run_evaluation(config: EvalConfig) -> RunSummary:
    """Run or resume the evaluation, and return the summary of all its rollouts, including those kept."""
    env: Any = vf.load_environment(config.env)
    taskset = env.taskset.select(config.select)
    if not taskset.bounded:
        raise InputError("The train split of this source is infinite. Set the number of tasks with -n.")
    remaining: Counter[TaskIdentity] = Counter()
    image_digests = {}
    for task in taskset:
        remaining[task.data.id, task.data.digest] += config.num_rollouts
        image_digests[task.data.id, task.data.digest] = task.data.image_digest
    episode_count = remaining.total()
    if not episode_count and taskset.config.run:
        raise InputError(f"The model of {taskset.config.run} was trained on every image of this split. Choose others.")
    dialect, reason = resolve_dialect(config.model, taskset.config.dialect)
    summary = RunSummary(warnings=list(taskset.source.warnings))
    summary.warnings.append(f"Dialect {dialect.name} ({reason}; --env.taskset.dialect sets it).")

    directory = config.run_directory
    with lock_directory(directory):
        if config.resume:
            check_same_evaluation(directory, config.model_dump(mode="json"))
        else:
            check_no_traces(directory, "Add --resume, or choose another --run.name.")
        if config.dry_run:
            if not config.resume:
                write_config(config, directory)
            return summary
        code_digest = taskset.config.task.compute_code_digest()
        set_aside_count = keep_matching_episodes(directory, remaining, image_digests, code_digest, summary.add_episode)
        if set_aside_count:
            summary.warnings.append(
                f"{set_aside_count} failed or outdated rows were moved to {directory / SET_ASIDE_FILE}."
            )
        write_config(config, directory)
        write_launch_toml(directory)
        setup_logging("DEBUG" if config.verbose else "ERROR", log_file=str(directory / LOG_FILE))
        redact_logs(config.client)
        os.environ.setdefault("VF_RUN_ID", config.run.id)
        initial_count = episode_count - remaining.total()
        with tqdm(total=episode_count, initial=initial_count, unit="rollout", disable=not config.rich) as progress:
            worker_count = min(config.max_concurrent or episode_count, remaining.total())
            run_interruptible(
                _run_episodes(env, _iterate_pending(taskset, remaining), worker_count, config, summary, progress)
            )
    return summary


def check_no_traces(directory: Path, fix: str) -> None:
    """Raise an `InputError` that ends with `fix` if `directory` has stored episodes."""
    traces_file = directory / TRACES_FILE
    if traces_file.exists() and traces_file.stat().st_size:
        raise InputError(f"{directory} already holds a run. {fix}")


def serialize_episode(episode: Any) -> bytes:
    """Return the episode's line in `traces.jsonl`, as verifiers writes it."""
    return episode.model_dump_json(exclude_none=True, exclude=RECORD_EXCLUDE).encode() + b"\n"


def _iterate_pending(taskset: Any, remaining: Counter[TaskIdentity]) -> Iterator[vf.Task]:
    for task in taskset:
        for _ in range(remaining.pop((task.data.id, task.data.digest), 0)):
            yield task


async def _run_episodes(
    env: Any, tasks: Iterator[vf.Task], worker_count: int, config: EvalConfig, summary: RunSummary, progress: Any
) -> None:
    context = vf.ModelContext(client=config.client, model=config.model, sampling=config.sampling)

    async def run_worker() -> None:
        for task in tasks:  # The workers share one iterator, so only `worker_count` episodes are in memory.
            episode = await env.run_slot(env.slots(task)[0], context)
            redact_episode(episode, config.client)
            check_reward_errors(episode)
            episode.record_run(EvalRunInfo(id=config.run.id, name=config.run.name))
            line = serialize_episode(episode)
            traces_file.write(line)
            traces_file.flush()
            summary.add_episode(msgspec.json.decode(line))
            progress.set_postfix_str(summary.format_progress(), refresh=False)
            progress.update()

    with (config.run_directory / TRACES_FILE).open("ab") as traces_file:
        async with env.serving():
            await gather_owned(run_worker() for _ in range(worker_count))
