"""How well a trained model's confidence separates correct from wrong boxes. The last line printed is JSON.

    uv run --extra train benchmarks/confidence.py RUN --split test [--formulas]

It runs the model on `-n` images of its own source. `--formulas` also scores the alternatives to the default formula;
choose among them on `val`, and report on `test`. Attention inside the box requires a Qwen architecture.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from object_detection_vl import parse, score
from object_detection_vl.dialects import ParseResult, build_prompt
from object_detection_vl.evaluation.calibration import collect_outcomes
from object_detection_vl.evaluation.coco_metrics import compute_rollout_metrics
from object_detection_vl.inference.config import resolve_detect_config
from object_detection_vl.inference.detector import create_backend
from object_detection_vl.inference.evaluators import plan_model_evaluation
from object_detection_vl.scoring.advantages import find_tokens
from object_detection_vl.scoring.confidence import collect_evidence

BIN_COUNT = 10


def compute_auroc(confidence, is_correct):
    statistic = mannwhitneyu(confidence[is_correct], confidence[~is_correct]).statistic
    return round(float(statistic / is_correct.sum() / (~is_correct).sum()), 3)


def compute_calibration_error(confidence, is_correct):
    """Return the expected calibration error over ten bins of equal width."""
    bins = np.minimum(confidence * BIN_COUNT, BIN_COUNT - 1).astype(int)
    return round(float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence)), 3)


def measure_default(evaluation):
    with tempfile.TemporaryDirectory() as directory:
        statistics = evaluation.run(Path(directory))
    rollouts = statistics.run.rollouts
    confidence, is_correct = collect_outcomes(rollouts)
    for rollout in rollouts:
        rollout.detection.boxes = [box | {"confidence": 1.0} for box in rollout.detection.boxes]
    constant = compute_rollout_metrics(rollouts)
    return {
        "boxes": len(confidence),
        "correct_fraction": round(float(is_correct.mean()), 3),
        "auroc": compute_auroc(confidence, is_correct),
        "calibration_error": compute_calibration_error(confidence, is_correct),
        "f1": round(statistics.counts.f1, 3),
        "map_50": [round(metrics.map_50, 3) for metrics in (statistics.coco, constant)],
        "map_50_95": [round(metrics.map_50_95, 3) for metrics in (statistics.coco, constant)],
    }


@torch.no_grad()
def measure_attention(backend, prompt, reply, parsed):
    """Return, for each box, the attention of its tokens on the image tokens inside it, over all layers and heads."""
    inputs = backend.codec.encode_prompts([prompt.to_template_messages()], [prompt.image])
    prompt_length = inputs["input_ids"].size(1)
    reply_ids = torch.tensor([backend.codec.encode_answer(reply.text)])
    inputs["input_ids"] = torch.cat([inputs["input_ids"], reply_ids], 1)
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    inputs["mm_token_type_ids"] = torch.nn.functional.pad(inputs["mm_token_type_ids"], (0, reply_ids.size(1)))
    attentions = backend.model(**inputs.to(backend.model.device), output_attentions=True).attentions
    weights = (
        torch.stack(attentions).mean((0, 2))[0, prompt_length - 1 :, inputs["mm_token_type_ids"][0] > 0].cpu().numpy()
    )
    rows, columns = (inputs["image_grid_thw"][0, 1:] // backend.codec.processor.image_processor.merge_size).tolist()
    y, x = (np.indices((rows, columns)).reshape(2, -1) + 0.5) * np.array([[1000 / rows], [1000 / columns]])
    starts, ends = np.array(backend.codec.decode_reply(reply_ids[0].tolist()).token_spans).T
    values = []
    for (x1, y1, x2, y2), span in zip(parsed.boxes.xyxy, parsed.find_spans()):
        is_inside = (abs(x - (x1 + x2) / 2) < (x2 - x1 + 1000 / columns) / 2) & (
            abs(y - (y1 + y2) / 2) < (y2 - y1 + 1000 / rows) / 2
        )
        values.append(weights[find_tokens(starts, ends, span)][:, is_inside].sum(1).mean())
    return np.array(values)


def list_formulas(reply, parsed):
    evidence = collect_evidence(parsed, reply.token_spans, reply.logprobs)
    starts, ends = np.array(reply.token_spans).T
    box_logprobs = [np.array(reply.logprobs)[find_tokens(starts, ends, span)] for span in parsed.find_spans()]
    return {
        "mean of all tokens": np.array([values.mean() for values in box_logprobs]),
        "decision and label": evidence.decisions,
        "mean coordinate": evidence.coordinates.mean(1),
        "worst coordinate": evidence.coordinates.min(1),
        "decision + mean coordinate": evidence.decisions + evidence.coordinates.mean(1),
        "decision + all coordinates": evidence.decisions + evidence.coordinates.sum(1),
        "decision + worst coordinate": evidence.decisions + evidence.coordinates.min(1),
    }


def measure_formulas(run, data):
    config = resolve_detect_config(model=run)
    backend = create_backend(config)
    samples = [data.source[index] for index in data.indices]
    prompts = [build_prompt(sample, config) for sample in samples]
    replies = list(backend.generate_replies(prompts, config.max_tokens))
    has_grid = hasattr(backend.codec.processor.image_processor, "merge_size")
    backend.model.set_attn_implementation("eager")
    formulas = []
    is_correct = []
    for sample, prompt, reply in zip(samples, prompts, replies):
        parsed = parse(reply.text, sample.categories, config.dialect, prompt.image_size)
        if parsed.boxes:
            rows = (
                score(ParseResult(parsed.boxes), replace(sample.boxes, ignored=None)).overlap.match_at_threshold().rows
            )
            is_correct.append(np.isin(np.arange(len(parsed.boxes)), rows))
            attention = (
                {"attention inside the box": measure_attention(backend, prompt, reply, parsed)} if has_grid else {}
            )
            formulas.append(list_formulas(reply, parsed) | attention)
    is_correct = np.concatenate(is_correct)
    return {name: compute_auroc(np.concatenate([item[name] for item in formulas]), is_correct) for name in formulas[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--split", default="test")
    parser.add_argument("-n", type=int, default=400)
    parser.add_argument("--formulas", action="store_true")
    flags = parser.parse_args()
    planned = plan_model_evaluation(None, flags.split, flags.n, {}, model=flags.run)
    print(json.dumps(measure_default(planned) | (measure_formulas(flags.run, planned.data) if flags.formulas else {})))
