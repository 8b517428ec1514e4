"""Rollouts per second of vf-eval against verifiers' stock harness, its start-up time, and the memory of long runs."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from timing import measure_command

from object_detection_vl import open_source
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.registries import DIALECTS
from support.commands import ENVIRONMENT, build_command
from support.endpoints import build_eval_arguments, read_episodes

ROLLOUTS_PER_TASK = 15
REPLY = DIALECTS["qwen3"].format_answer(open_source(difficulty="medium")[0].boxes, ["window"])


def measure_evaluation(url, name, *flags):
    command = build_command("vf-eval", *build_eval_arguments(url, "-c", 32, *flags, name=name))
    return measure_command(command, env=os.environ | ENVIRONMENT)


def measure_rate(url, name, task_count, *flags):
    """Return rollouts per second, without the time of a run with a single rollout."""
    measure_evaluation(url, f"{name}-warm-up", "-n", 1, *flags)
    start_up_seconds = measure_evaluation(url, f"{name}-single", "-n", 1, *flags)[0]
    seconds = measure_evaluation(url, name, "-n", task_count, "-r", ROLLOUTS_PER_TASK, *flags)[0]
    assert all(episode["ok"] for episode in read_episodes(name))
    return (task_count * ROLLOUTS_PER_TASK - 1) / (seconds - start_up_seconds)


def measure_first_request(executable, name):
    """Return the best of four times from starting `executable` to its first request."""
    request_times = []
    durations = []
    with serve_chat_completions(lambda request: request_times.append(time.perf_counter()) or REPLY) as url:
        for attempt in range(4):
            request_times.clear()
            start_time = time.perf_counter()
            arguments = build_eval_arguments(url, "-n", 8, name=f"{name}-{attempt}")
            subprocess.run([executable, *arguments], capture_output=True, check=True)
            durations.append(request_times[0] - start_time)
    return min(durations)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-tasks", type=int, default=64, help="the stock harness takes several seconds for each")
    parser.add_argument(
        "--long", type=int, nargs="+", metavar="TASKS", help="run this many tasks x 20, and report on them"
    )
    parser.add_argument("--start-up", type=Path, metavar="VF_EVAL", help="compare start-up with this other vf-eval")
    flags = parser.parse_args()
    other_executable = flags.start_up and flags.start_up.absolute()
    with tempfile.TemporaryDirectory() as directory, serve_chat_completions(lambda request: REPLY) as url:
        os.chdir(directory)
        if other_executable:
            ours = measure_first_request(build_command("vf-eval")[0], "ours")
            other = measure_first_request(other_executable, "other")
            print(f"first request: {ours:.2f} s, against {other:.2f} s: {other / ours:.1f} times as fast")
        elif flags.long:
            for task_count in flags.long:
                seconds, megabytes = measure_evaluation(url, f"long-{task_count}", "-n", task_count, "-r", 20)
                print(f"{task_count * 20:,} rollouts: {seconds:.0f} s, {megabytes:.0f} MB")
            seconds, megabytes = measure_command(build_command("odvl", "report", f"outputs/long-{flags.long[-1]}"))
            print(
                f"report: {seconds:.0f} s, {megabytes:.0f} MB; page {Path('report.html').stat().st_size / 1e6:.1f} MB"
            )
        else:
            ours = measure_rate(url, "ours", 64)
            stock = measure_rate(url, "stock", flags.stock_tasks, "--env.agent.harness.id", "null")
            print(f"ours {ours:.0f} rollouts per second, stock {stock:.2f}: {ours / stock:.0f} times")


if __name__ == "__main__":
    main()
