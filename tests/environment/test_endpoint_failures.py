"""`vf-eval` against endpoints that fail, refuse or reject a request."""

import asyncio
import subprocess
import time
from collections import Counter
from itertools import count
from pathlib import Path

import pytest
from aiohttp import web
from pydantic_config import ConfigFileError

from object_detection_vl import InputError
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.baseline.server import build_completion_response
from object_detection_vl.environment.eval_config import parse_eval_arguments
from object_detection_vl.report import write_report
from support.commands import build_command
from support.endpoints import (
    build_eval_arguments,
    build_responder,
    evaluate_in_process,
    make_oracle_model,
    read_episodes,
    read_rewards,
    run_vf_eval,
)


def test_no_rollout_is_lost_duplicated_or_scored_zero_after_faults_and_a_kill():
    request_counter = count()
    faults_disabled = False
    broken_responses = {
        2: (429, "{}"),
        3: (500, "oops"),
        4: (200, ""),
        5: (200, '{"choices": [{"mess'),
        6: (200, '{"choices": []}'),
    }

    @web.middleware
    async def inject_faults(request, handler):
        await request.read()
        fault = None if faults_disabled else next(request_counter) % 12
        if fault == 0:
            request.transport.abort()
        if fault in broken_responses:
            status, text = broken_responses[fault]
            return web.Response(status=status, text=text, content_type="application/json")
        return await handler(request)

    flags = ("-n", 10, "-r", 8, "-c", 8)
    traces_file = Path("outputs/run/traces.jsonl")
    with serve_chat_completions(make_oracle_model(10), inject_faults) as url:
        with subprocess.Popen(build_command("vf-eval", *build_eval_arguments(url, *flags))) as process:
            while process.poll() is None and not (traces_file.exists() and traces_file.read_bytes().count(b"\n") >= 20):
                time.sleep(0.05)
            process.kill()
        faults_disabled = True
        assert evaluate_in_process(url, *flags, "--resume").scored_count == 80
    assert read_rewards() == pytest.approx([1] * 80)
    assert set(Counter(episode["task"]["data"]["id"] for episode in read_episodes()).values()) == {8}


def test_timeout_refusal_and_content_filter_fail_but_truncation_is_scored():
    request_counter = count()

    @web.middleware
    async def respond(request, handler):
        body = await request.json()
        index = next(request_counter)
        if index == 0:
            await asyncio.sleep(60)
        if index == 1:
            return web.json_response({"error": "no"}, status=401)
        return build_completion_response(body, "", "content_filter" if index == 2 else "length")

    with serve_chat_completions(None, respond) as url:
        summary = evaluate_in_process(url, "-n", 4, "--env.agent.timeout.rollout", 5)
    assert (summary.scored_count, summary.failed_count) == (1, 3)
    (trace,) = (episode["traces"][0] for episode in read_episodes() if episode["ok"])
    assert trace["metrics"]["truncated"] == 1
    assert trace["task"]["data"]["timeout"]["agent"] == 600


@pytest.mark.parametrize("flags", [("-v",), ("--env.id", "best-of-n")])
def test_failed_run_exits_with_1_and_never_shows_the_key(flags):
    key = "sk-very-secret"

    @web.middleware
    async def echo_key(request, handler):
        return web.json_response({"error": f"bad key {request.headers['Authorization']}"}, status=401)

    with serve_chat_completions(None, echo_key) as url:
        process = run_vf_eval(url, "-n", 1, *flags, env={"TEST_API_KEY": key}, ok=False)
    write_report([Path("outputs/run")], Path("outputs/report.html"))
    assert process.returncode == 1 and "bad key Bearer ***" in process.stderr
    assert key not in process.stdout + process.stderr
    assert [file for file in Path("outputs").rglob("*") if file.is_file() and key.encode() in file.read_bytes()] == []


def test_endpoint_is_required_and_upload_is_rejected():
    with pytest.raises(InputError, match=r"client\.base-url"):
        parse_eval_arguments(["object-detection-vl"])
    with pytest.raises((SystemExit, ConfigFileError)):
        parse_eval_arguments(["object-detection-vl", "--client.base-url", "http://127.0.0.1:1", "--push"])


def test_prime_key_is_not_sent_to_another_endpoint_by_default():
    config = parse_eval_arguments(["object-detection-vl", "--client.base-url", "http://127.0.0.1:1"])
    assert config.client.api_key_var != "PRIME_API_KEY"


def test_aborted_requests_fail_and_truncated_replies_are_counted():
    finish_reasons = iter(["abort", "error", "length"])

    @web.middleware
    async def respond(request, handler):
        return build_completion_response(await request.json(), "[", next(finish_reasons, "error"))

    with serve_chat_completions(None, respond) as url:
        summary = evaluate_in_process(url, "-n", 3, "--env.taskset.image-size", 96)
    assert (summary.scored_count, summary.truncated_count, summary.failed_count) == (1, 1, 2)


@pytest.mark.parametrize(("flags", "expected_limits"), [([], [16384, None]), (["--sampling.max-tokens", 50], [50])])
def test_token_limit_is_sent_as_max_completion_tokens_and_the_default_is_dropped_if_rejected(flags, expected_limits):
    bodies = []

    def reject_long_limit(body, headers):
        bodies.append(body)
        if body.get("max_completion_tokens", 0) > 4096:
            return web.json_response({"error": {"message": "max_completion_tokens is too large"}}, status=400)

    with serve_chat_completions(make_oracle_model(1), build_responder(reject_long_limit)) as url:
        assert evaluate_in_process(url, "-n", 1, *flags).counts.f1 == 1
    assert [body.get("max_completion_tokens") for body in bodies] == expected_limits
    assert not any("max_tokens" in body for body in bodies)
