"""Scripted models, and `vf-eval` runs against them on loopback."""

import json
from itertools import islice
from pathlib import Path

from aiohttp import web

from object_detection_vl.config import PromptConfig
from object_detection_vl.evaluation.example import build_example, open_model_source
from object_detection_vl.registries import DIALECTS
from support.commands import run_command


def build_eval_arguments(url, *flags, name="run", model="test-model", taskset="object-detection-vl"):
    client_flags = ["--client.base-url", url, "--client.api-key-var", "TEST_API_KEY", "-m", model]
    return [taskset, *client_flags, "--no-rich", "-o", "outputs", "--run.name", name, *map(str, flags)]


def run_vf_eval(url, *flags, ok=True, env=None, **names):
    return run_command("vf-eval", *build_eval_arguments(url, *flags, **names), ok=ok, env=env)


def read_episodes(name="run"):
    return [json.loads(line) for line in Path("outputs", name, "traces.jsonl").read_text().splitlines()]


def read_rewards(name="run"):
    traces = [trace for episode in read_episodes(name) if episode["ok"] for trace in episode["traces"]]
    return [sum(part["score"] * part["weight"] for part in trace["rewards"].values()) for trace in traces]


def build_responder(respond):
    """Return a middleware that answers with `respond(body, headers)`, or passes the request on if that is `None`."""

    @web.middleware
    async def middleware(request, handler):
        return respond(await request.json(), request.headers) or await handler(request)

    return middleware


def get_image_url(request):
    return request["messages"][-1]["content"][0]["image_url"]["url"]


def get_prompt_text(request):
    return request["messages"][-1]["content"][1]["text"]


def make_oracle_model(count, source="facades", split="eval", answer_dialect=None, transform=None, **options):
    """Return a model that answers the ground truth. It looks samples up by image and text, so a wrong prompt fails."""
    config = PromptConfig.pop_from(options)
    opened = open_model_source(source, split, config, options)
    answers = {}
    for index in islice(opened.iterate_evaluation_order(), count):
        example = build_example(opened[index], config)
        prompt = example.prompt
        boxes = transform(example.sample.boxes) if transform else example.sample.boxes
        dialect = DIALECTS[answer_dialect or prompt.dialect.name]
        answer = dialect.format_answer(boxes, example.sample.categories, prompt.image_size, exact=True)
        answers[prompt.image_url, prompt.text] = answer
    return lambda request: answers[get_image_url(request), get_prompt_text(request)]


def evaluate_in_process(url, *flags, **names):
    """Run `vf-eval` without starting a process, and return its summary."""
    from object_detection_vl.environment.eval_config import parse_eval_arguments
    from object_detection_vl.environment.runner import run_evaluation

    return run_evaluation(parse_eval_arguments(build_eval_arguments(url, *flags, **names)))
