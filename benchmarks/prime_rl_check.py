"""Check this package against prime-rl's own code, without a GPU. The last line printed is JSON.

Run it with the interpreter of a prime-rl checkout into which this package is installed:

python benchmarks/prime_rl_check.py

The inference engine and the tokenizer are mocks. The orchestrator's loop and the trainer's forward pass are not run.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import tomllib
from itertools import islice
from pathlib import Path

import verifiers.v1 as vf
from aiohttp import web
from prime_rl.configs.entrypoints.rl import RLConfig
from prime_rl.orchestrator.trajectories import trace_to_samples
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from verifiers.v1.configs.client import TrainClientConfig

from object_detection_vl.baseline import generate_reply, serve_chat_completions
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.report import write_report

CONFIG_FILE = Path(__file__).parents[1] / "examples/prime_rl.toml"
IMAGE_TOKEN_COUNT = 12
EVALUATION_TASK_COUNT = 4
SPECIAL_TOKENS = (
    *("<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "</think>", "<tool_call>", "</tool_call>"),
    *("<tool_response>", "</tool_response>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
)


def create_byte_tokenizer(directory):
    vocabulary = {character: index for index, character in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    tokenizer.save_pretrained(directory)
    return tokenizer


def build_engine_response(request, tokenizer):
    """Expand the image's placeholder as vLLM does, and reply with one box."""
    prompt_ids = request["token_ids"]
    offset = prompt_ids.index(tokenizer.convert_tokens_to_ids("<|image_pad|>"))
    expanded_ids = prompt_ids[:offset] + [prompt_ids[offset]] * IMAGE_TOKEN_COUNT + prompt_ids[offset + 1 :]
    completion_ids = tokenizer.encode('[{"bbox_2d": [100, 100, 300, 300], "label": "window"}]<|im_end|>')
    logprobs = {"content": [{"token": f"token_id:{token}", "logprob": -0.5} for token in completion_ids]}
    return {
        "choices": [{"token_ids": completion_ids, "logprobs": logprobs, "finish_reason": "stop"}],
        "prompt_token_ids": expanded_ids,
        "mm_placeholders": {"image": [{"offset": offset, "length": IMAGE_TOKEN_COUNT}]},
    }


async def check_training_sample(config, directory):
    """Run one training episode, and return what prime-rl's `trace_to_samples` makes of it."""
    tokenizer = create_byte_tokenizer(directory)
    requests = []

    async def handle_request(request):
        requests.append(await request.json())
        return web.json_response(build_engine_response(requests[-1], tokenizer))

    application = web.Application(client_max_size=2**26)
    application.router.add_post("/inference/v1/generate", handle_request)
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    client = TrainClientConfig(
        base_url=f"http://127.0.0.1:{runner.addresses[0][1]}/v1",
        renderer=config.orchestrator.renderer,
        renderer_model_name=str(directory),
    )
    env_config = config.orchestrator.train.source[0].env
    env = vf.load_environment(env_config)
    (task,) = islice(vf.load_taskset(env_config.taskset), 1)
    task = type(task)(type(task.data).model_validate_json(task.data.model_dump_json()), env_config.taskset.task)
    context = vf.ModelContext(client=client, model=config.model.name, sampling=vf.SamplingConfig(max_tokens=256))
    async with env.serving():
        episode = await env.run_slot(env.slots(task)[0], context)
    await runner.cleanup()
    (trace,) = episode.traces
    assert not trace.errors, trace.errors
    (sample,) = trace_to_samples(trace)
    (image,) = sample.mm_refs.images
    assert image.url.startswith("data:image/") and image.url in json.dumps(requests[0])
    assert tokenizer.decode(sample.token_ids[image.offset : image.offset + image.length]) == (
        "<|image_pad|>" * IMAGE_TOKEN_COUNT
    )
    return {"image_tokens": image.length, "trained_tokens": int(sum(sample.mask)), "reward": round(trace.reward, 3)}


def check_eval_command(directory):
    """Run prime-rl's `eval` with its worker pool against the baseline, and report its output."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pool_port = listener.getsockname()[1]
    with serve_chat_completions(generate_reply) as url:
        command = [sys.executable, "-c", "from prime_rl.entrypoints.eval import main; main()", "object-detection-vl"]
        command += ["-n", str(EVALUATION_TASK_COUNT), "-m", "baseline", "--no-dashboard", "--run.name", "run"]
        command += ["--client.base-url", url, "--client.skip-model-check", "--output-dir", str(directory)]
        command += ["--env-worker-pool-port", str(pool_port)]
        subprocess.run(command, check=True, env=os.environ | {"DO_NOT_TRACK": "1", "WANDB_MODE": "disabled"})
    write_report([directory / "run"], directory / "report.html")
    (run,) = read_runs(directory / "run")[0]
    assert [rollout.error for rollout in run.rollouts] == [None] * EVALUATION_TASK_COUNT
    return {"reported_rollouts": len(run.rollouts)}


def main():
    config = RLConfig.model_validate(tomllib.loads(CONFIG_FILE.read_text()))
    with tempfile.TemporaryDirectory() as directory:
        figures = asyncio.run(check_training_sample(config, Path(directory, "tokenizer")))
        figures |= check_eval_command(Path(directory, "eval"))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
