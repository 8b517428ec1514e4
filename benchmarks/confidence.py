"""How well a trained model's confidence separates correct from wrong boxes. The last line printed is JSON.

    uv run --extra train benchmarks/confidence.py RUN --split test [--formulas]

It runs the model on `-n` images of its own source. `--formulas` also scores the alternatives to the default formula;
choose among them on `val`, and report on `test`.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from object_detection_vl import parse, score
from object_detection_vl.dialects import ParseResult, build_prompt
from object_detection_vl.evaluation.calibration import collect_outcomes
from object_detection_vl.evaluation.coco_metrics import compute_rollout_metrics
from object_detection_vl.inference.config import resolve_detect_config
from object_detection_vl.inference.detector import create_backend
from object_detection_vl.inference.evaluators import plan_model_evaluation
from object_detection_vl.scoring.advantages import find_tokens
from object_detection_vl.scoring.confidence import collect_evidence, measure_attention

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


def list_formulas(reply, parsed):
    evidence = collect_evidence(parsed, reply.token_spans, reply.logprobs)
    starts, ends = np.array(reply.token_spans).T
    box_logprobs = [np.array(reply.logprobs)[find_tokens(starts, ends, span)] for span in parsed.find_spans()]
    formulas = {
        "mean of all tokens": np.array([values.mean() for values in box_logprobs]),
        "decision and label": evidence.decisions,
        "mean coordinate": evidence.coordinates.mean(1),
        "worst coordinate": evidence.coordinates.min(1),
        "decision + mean coordinate": evidence.decisions + evidence.coordinates.mean(1),
        "decision + all coordinates": evidence.decisions + evidence.coordinates.sum(1),
        "decision + worst coordinate": evidence.decisions + evidence.coordinates.min(1),
    }
    if reply.attention is not None:
        formulas["attention"] = np.log(measure_attention(parsed, reply.token_spans, reply.attention) + 1e-9)
        formulas["decision + worst coordinate + attention"] = (
            formulas["decision + worst coordinate"] + formulas["attention"]
        )
    return formulas


def measure_formulas(run, data):
    config = resolve_detect_config(model=run)
    backend = create_backend(config)
    backend.records_attention = True
    samples = [data.source[index] for index in data.indices]
    prompts = [build_prompt(sample, config) for sample in samples]
    replies = list(backend.generate_replies(prompts, config.max_tokens))
    formulas = []
    is_correct = []
    for sample, prompt, reply in zip(samples, prompts, replies):
        parsed = parse(reply.text, sample.categories, config.dialect, prompt.image_size)
        if parsed.boxes:
            rows = (
                score(ParseResult(parsed.boxes), replace(sample.boxes, ignored=None)).overlap.match_at_threshold().rows
            )
            is_correct.append(np.isin(np.arange(len(parsed.boxes)), rows))
            formulas.append(list_formulas(reply, parsed))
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
