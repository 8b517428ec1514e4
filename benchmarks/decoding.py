"""Time `Detector` and transformers' `generate`, from pixels to boxes. The last line printed is JSON.

    uv run --extra train benchmarks/decoding.py --seed 0

SmolVLM-256M first learns the `qwen3` answer format on generated facades, once, in outputs/. The peer has the merged
weights in our precision, SDPA and a dynamic cache, and is timed at each of `--batch-sizes`. Both do the same work: a
reply that we end as a loop is ended there for the peer too.
"""

import argparse
import json
import time
from itertools import batched

import torch

import object_detection_vl as odvl
from object_detection_vl.dialects import build_prompt
from object_detection_vl.finetuning.runner import train
from object_detection_vl.models.loading import load_model

FORMAT_TRAINING = {
    "model": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "output": "outputs/decoding-model",
    "style": "flat",
    "difficulty": "easy",
    "dialect": "qwen3",
    "prompt_template": "{categories}",
    "image_size": 256,
    "processor_options": {
        "do_image_splitting": False,
        "size": {"longest_edge": 256},
        "max_image_size": {"longest_edge": 256},
        "image_seq_len": 16,
    },
    "eval_samples": 0,
    "max_tokens": 200,
    "lora": {"alpha": 32},
    "sft": {"max_steps": 30, "batch_size": 1, "learning_rate": 1e-3, "warmup_steps": 3},
}


def detect_with_generate(model, detector, samples, token_counts):
    """Return the reply to each of one batch of `samples`."""
    backend = detector._backend
    prompts = [build_prompt(sample, detector.config) for sample in samples]
    inputs = backend.codec.encode_prompts([p.to_template_messages() for p in prompts], [p.image for p in prompts])
    token_ids = model.generate(
        **inputs.to(model.device, dtype=model.dtype),
        do_sample=False,
        max_new_tokens=max(token_counts),
        eos_token_id=list(backend.codec.stop_token_ids),
    )
    rows = token_ids[:, inputs["input_ids"].size(1) :].tolist()
    replies = [backend.codec.decode_reply(row[:count]).text for row, count in zip(rows, token_counts)]
    for reply, sample in zip(replies, samples):
        odvl.parse(reply, sample.categories)
    return replies


def time_call(function):
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_peer(model, detector, samples, results, batch_size):
    batches = zip(batched(samples, batch_size), batched([result.token_count for result in results], batch_size))
    return time_call(lambda: [reply for batch in batches for reply in detect_with_generate(model, detector, *batch)])


def measure_decoding(seed, image_count=16, latency_count=2, batch_sizes=(16,)):
    model_directory = train(**FORMAT_TRAINING).model_directory
    detector = odvl.Detector(model_directory)
    dtype, device = detector._backend.model.dtype, detector._backend.model.device
    model = load_model(str(model_directory), str(dtype).removeprefix("torch."), device).merge_and_unload()
    source = odvl.open_source("facades", "test", style="flat", seed=seed, image_size=256)
    warm_up, *samples = (source[index] for index in range(image_count + 1))
    detector.predict(warm_up.image)
    detect_with_generate(model, detector, [warm_up], [4])

    singles = samples[:latency_count]
    our_latency, single_results = time_call(lambda: [detector.predict(sample.image) for sample in singles])
    peer_latency, single_replies = time_peer(model, detector, singles, single_results, 1)
    our_seconds, results = time_call(lambda: detector.predict([sample.image for sample in samples]))
    peer_seconds, replies = min(time_peer(model, detector, samples, results, size) for size in batch_sizes)
    pairs = list(zip(single_results + results, single_replies + replies))
    return {
        "latency_speedup": round(peer_latency / our_latency, 2),
        "throughput_speedup": round(peer_seconds / our_seconds, 2),
        "identical_fraction": round(sum(result.reply == reply for result, reply in pairs) / len(pairs), 3),
        "dtype": str(dtype),
        "our_latency_seconds": round(our_latency / latency_count, 2),
        "our_seconds_per_image": round(our_seconds / image_count, 2),
        "mean_tokens": round(sum(result.token_count for result in results) / image_count),
        "threads": torch.get_num_threads(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--latency-images", type=int, default=2)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16])
    flags = parser.parse_args()
    print(json.dumps(measure_decoding(flags.seed, flags.images, flags.latency_images, flags.batch_sizes)))
