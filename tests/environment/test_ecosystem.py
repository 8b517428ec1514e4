"""The environment under verifiers' own commands, from Python, and as prime-rl's workers use it."""

import asyncio
import json
import tomllib
from itertools import islice
from pathlib import Path

import pytest
import verifiers.v1 as vf
import zstandard
from verifiers.v1.utils.blobs import externalize_blobs

import object_detection_vl as odvl
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.environment import DetectionTask, loader
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.report import write_report
from support.commands import ROOT, run_command
from support.endpoints import evaluate_in_process, get_image_url, make_oracle_model, read_episodes, read_rewards


def run_episode(env, task, client):
    async def run_while_serving():
        async with env.serving():
            return await env.run_episode(task, vf.ModelContext(client=client, model="m", sampling=vf.SamplingConfig()))

    return asyncio.run(run_while_serving())


@pytest.mark.parametrize("flags", [(), ("--env.id", "best-of-n", "--env.agent.runtime.type", "subprocess")])
def test_vf_run_writes_a_run_that_reports(flags):
    with serve_chat_completions(make_oracle_model(2)) as url:
        run_command(
            "vf-run", "object-detection-vl", "-n", 2, "--client.base-url", url, "-m", "m", "--run.name", "run", *flags
        )
    assert write_report([Path("outputs/run")], Path("report.html")).runs[0].f1.value == 1


def test_vf_validate_accepts_generated_tasks():
    run_command("vf-validate", "object-detection-vl", "-n", 3, "--runtime.type", "subprocess")
    (results_file,) = Path("outputs").rglob("results.jsonl")
    assert [json.loads(line)["valid"] for line in results_file.read_text().splitlines()] == [True] * 3


def test_replay_scores_again_with_another_reward():
    model = make_oracle_model(3, difficulty="hard", transform=lambda boxes: boxes.select(slice(1)))
    weights = ("--env.taskset.task.format-weight", 0, "--env.taskset.task.geometry-weight", 1)
    with serve_chat_completions(model) as url:
        evaluate_in_process(url, "-n", 3, "--env.taskset.difficulty", "hard", *weights)
    run_command("vf-replay", "outputs/run")
    assert read_rewards("run-replay") == read_rewards() and min(read_rewards()) < 0.6
    run_command("vf-replay", "outputs/run", "-o", "outputs/strict", "--taskset.task.reward", "strict")
    assert read_rewards("strict") == pytest.approx([1] * 3)
    assert (
        write_report([Path("outputs/run"), Path("outputs/strict")], Path("report.html")).comparisons[0].reward is None
    )


def test_environment_runs_from_python_with_a_callable_reward():
    env = odvl.load_environment(style="line", reward=lambda predictions, ground_truth: 0.5)
    with serve_chat_completions(make_oracle_model(1, style="line")) as url:
        episode = run_episode(env, next(iter(env.taskset)), vf.EvalClientConfig(base_url=url, api_key_var="NO_KEY"))
    assert episode.traces[0].reward == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("name", "value"), [("split", "tran"), ("colour", "red"), ("reward", "iou"), ("image_size", 3)]
)
def test_invalid_setting_raises_when_the_environment_loads(name, value):
    with pytest.raises(odvl.InputError, match=name):
        odvl.load_environment(**{name: value})


def test_default_endpoint_is_rejected_before_any_request(monkeypatch):
    requests = []
    env = odvl.load_environment()
    with serve_chat_completions(requests.append) as url:
        monkeypatch.setenv("PRIME_INFERENCE_URL", url)  # The default endpoint, moved to loopback.
        episode = run_episode(env, next(iter(env.taskset)), vf.EvalClientConfig())
    assert not requests and "--client.base-url" in episode.traces[0].errors[-1].message


def test_worker_rebuilds_a_task_from_its_data_alone(monkeypatch):
    env = odvl.load_environment(style="line")
    task = next(iter(env.taskset))
    monkeypatch.setattr(loader, "_loaders", {})
    rebuilt = DetectionTask(DetectionTask.data_type().model_validate_json(task.data.model_dump_json()), task.config)
    with serve_chat_completions(make_oracle_model(1, style="line")) as url:
        episode = run_episode(env, rebuilt, vf.EvalClientConfig(base_url=url, api_key_var="NO_KEY"))
    assert episode.traces[0].reward == pytest.approx(1)


def test_compressed_stream_with_blob_references_is_read():
    requests = []
    with serve_chat_completions(lambda request: requests.append(request) or "[]") as url:
        evaluate_in_process(url, "-n", 2, "-c", 1)
    stream_directory = Path("prime/monitors/file/traces/stream")
    stream_directory.mkdir(parents=True)
    lines = [
        json.dumps(externalize_blobs(episode, Path("prime/blobs"))).encode() + b"\n" for episode in read_episodes()
    ]
    (stream_directory / "0.jsonl.zst").write_bytes(b"".join(map(zstandard.compress, lines)))
    (run,), _ = read_runs(Path("prime"))
    assert [url.partition(",")[2] for _, url in run.iterate_images([0, 1])] == [
        get_image_url(request).partition(",")[2] for request in requests
    ]


def test_prime_rl_example_trains_and_evaluates_on_different_samples():
    orchestrator = tomllib.loads((ROOT / "examples/prime_rl.toml").read_text())["orchestrator"]
    train, held_out = (
        vf.load_environment(vf.resolve_env_config(orchestrator[key]["source"][0]["env"])) for key in ("train", "eval")
    )
    assert isinstance(train, odvl.DetectionEnv) and not train.taskset.bounded
    assert len({task.data.id for env in (train, held_out) for task in islice(env.taskset, 50)}) == 100


def test_imports_load_no_framework():
    program = (
        "import sys, object_detection_vl as odvl, object_detection_vl.cli.main\n"
        "assert not {'numpy', 'scipy', 'PIL'} & set(sys.modules)\n"
        "from object_detection_vl.trainers import ms_swift, trl, verl\n"
        "odvl.score(odvl.parse('[]'), odvl.open_source()[0].boxes)\n"
        "print({'verifiers', 'datasets', 'torch', 'OpenGL', 'pyrender'} & set(sys.modules))"
    )
    assert run_command("python", "-c", program).stdout.strip() == "set()"
