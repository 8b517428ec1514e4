"""How soon does each method reach the F1 of the article's recipe? The last line printed is JSON.

    uv run --extra train benchmarks/time_to_quality.py --seed 0

A tiny Qwen3-VL is pretrained to box the glass of windows, and must adapt to boxes 50% wider and taller. Four methods
train the same LoRA adapter. Greedy F1 on held-out scenes is measured during training, with the clock stopped.
`--method` runs one method, for tuning, and `--plot` draws the curves of the seeds that `--work` holds.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import tiny_model
import torch
from matplotlib.figure import Figure
from recipe import build_article_config
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import GRPOConfig, GRPOTrainer

from object_detection_vl.core.visualization import COLORS
from object_detection_vl.finetuning.config import LoraOptions, TrainConfig
from object_detection_vl.finetuning.lora import add_adapter
from object_detection_vl.finetuning.runner import train
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.models.local import LocalBackend
from object_detection_vl.scoring.metrics import sum_counts
from object_detection_vl.trainers import trl
from object_detection_vl.trainers.example_dataset import ExampleDataset

SOURCE = f"{Path(__file__).with_name('window_grids.py')}:WindowGrids"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PRETRAINING_STEPS = 1200
PRETRAINING_DATA_SEED = 1000
GRPO_STEPS = 80
SFT_ONLY_STEPS = 900
DIALECT_STEPS = 400
MAX_TOKENS = 128
HELD_OUT_COUNT = 100
EVALUATION_STEPS = {*range(5, 30, 5), *range(30, 81, 10), 150, 350, 600}
LEARNING_RATES = {"recipe": 4e-3, "box": 4e-3, "sft": 6e-3, "sft+grpo": 4e-4}
"""Each was chosen from three on seed 100. That of `sft+grpo` is its GRPO stage's; its first stage uses `sft`."""
METHOD_TITLES = {
    "recipe": "article's recipe, stock TRL",
    "box": "box advantages",
    "sft": "supervised",
    "sft+grpo": "supervised, then GRPO",
}


class CurveRecorder(TrainerCallback):
    """Records the step, the training seconds and the held-out F1, across the stages of a run."""

    def __init__(self, model_directory):
        self.examples = list(open_scenes(HELD_OUT_COUNT, "val"))
        self.codec = ChatCodec(load_processor(str(model_directory)))
        self.points = []
        self.step = 0
        self.seconds = 0.0

    def on_train_begin(self, *_, model, **__):
        if not self.points:
            self.record_point(model)
        self.start_time = time.perf_counter()

    def on_step_end(self, args, state, control, model, **_):
        self.step += 1
        self.seconds += time.perf_counter() - self.start_time
        if self.step in EVALUATION_STEPS or state.global_step == state.max_steps:
            self.record_point(model)
        self.start_time = time.perf_counter()

    def record_point(self, model):
        point = {"step": self.step, "seconds": round(self.seconds, 3)}
        self.points.append(point | evaluate_model(model, self.codec, self.examples, MAX_TOKENS))


def open_scenes(count, split="train", **options):
    return ExampleDataset.open(SOURCE, count, split, image_size=tiny_model.IMAGE_SIZE, **options)


def evaluate_model(model, codec, examples, max_tokens):
    replies = LocalBackend(model, codec).generate_replies([example.prompt for example in examples], max_tokens)
    scores = [example.key.score(reply.text) for example, reply in zip(examples, replies)]
    box_counts = [len(result.overlap.predictions) + len(result.overlap.ground_truth) for result in scores]
    f1_50_95 = np.average([result.metrics["f1_50_95"] for result in scores], weights=box_counts)
    return {"f1": round(sum_counts(result.counts for result in scores).f1, 3), "f1_50_95": round(float(f1_50_95), 3)}


def pretrain_base_model(work_directory):
    """Return the directory of the base model. Every seed fine-tunes the same one, as users do."""
    directory = work_directory / "model"
    if not (directory / "processor_config.json").exists():
        examples = open_scenes(
            PRETRAINING_STEPS * tiny_model.BATCH_SIZE, convention="glass", seed=PRETRAINING_DATA_SEED
        )
        processor = tiny_model.create_tiny_processor()
        model = tiny_model.create_tiny_model(processor.tokenizer, seed=0).to(DEVICE)
        tiny_model.pretrain_model(model, processor, examples)
        tiny_model.save_model(model, processor, directory)
    return directory


def measure_dialect(dialect, model_directory, seed):
    """Teach the base model a vocabulary with a token for each digit, and return its F1 and its tokens for a box."""
    examples = open_scenes(DIALECT_STEPS * tiny_model.BATCH_SIZE, dialect=dialect, seed=seed)
    held_out = list(open_scenes(HELD_OUT_COUNT, "val", dialect=dialect))
    tokenizer = tiny_model.train_byte_level_tokenizer(held_out)
    processor = tiny_model.create_qwen_processor(tokenizer, tiny_model.VISION_CONFIG, tiny_model.IMAGE_SIZE)
    model = tiny_model.create_tiny_model(processor.tokenizer, seed).to(DEVICE)
    base_weights = load_model(str(model_directory), "float32", DEVICE).state_dict()
    del base_weights["lm_head.weight"], base_weights["model.language_model.embed_tokens.weight"]
    model.load_state_dict(base_weights, strict=False)
    tiny_model.pretrain_model(model, processor, examples)
    codec = ChatCodec(processor)
    lengths = [len(codec.encode_answer(example.key.format_answer())) for example in held_out]
    tokens_per_box = sum(lengths) / sum(len(example.sample.boxes) for example in held_out)
    return evaluate_model(model, codec, held_out, 2 * max(lengths)) | {"tokens_per_box": round(tokens_per_box, 1)}


def run_stock_recipe(model_directory, output_directory, seed, learning_rate, recorder):
    set_seed(seed)
    recipe = build_article_config().grpo
    names = {
        "beta",
        "num_generations",
        "per_device_train_batch_size",
        "gradient_accumulation_steps",
        "lr_scheduler_type",
    }
    arguments = GRPOConfig(
        output_dir=output_directory,
        use_cpu=DEVICE.type == "cpu",
        bf16=DEVICE.type == "cuda",
        max_steps=GRPO_STEPS,
        warmup_steps=5,
        learning_rate=learning_rate,
        max_completion_length=MAX_TOKENS,
        shuffle_dataset=False,
        seed=seed,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        log_multimodal=False,
        **recipe.model_dump(include=names),
    )
    dtype = "bfloat16" if DEVICE.type == "cuda" else "float32"
    trainer = GRPOTrainer(
        model=add_adapter(load_model(str(model_directory), dtype, DEVICE), LoraOptions()),
        reward_funcs=[trl.Reward()],
        args=arguments,
        train_dataset=trl.dataset(SOURCE, 2 * GRPO_STEPS, image_size=tiny_model.IMAGE_SIZE, seed=seed),
        processing_class=load_processor(str(model_directory)),
        callbacks=[recorder],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def run_method(method, model_directory, seed, learning_rate=None, overrides=None):
    """Return the curve of one method. `overrides` holds `reward` and settings of the GRPO stage."""
    learning_rate = learning_rate or LEARNING_RATES[method]
    overrides = dict(overrides or {})
    recorder = CurveRecorder(model_directory)
    with tempfile.TemporaryDirectory() as output_directory:
        if method == "recipe":
            run_stock_recipe(model_directory, output_directory, seed, learning_rate, recorder)
            return recorder.points
        common = {"seed": seed, "save_strategy": "no", "dataloader_num_workers": 0}
        settings = {"model": str(model_directory), "output": output_directory, "source": SOURCE, "seed": seed}
        settings |= {"image_size": tiny_model.IMAGE_SIZE, "eval_samples": 0, "generation": "transformers"}
        if "reward" in overrides:
            settings["reward"] = overrides.pop("reward")
        sft = common | {"learning_rate": LEARNING_RATES["sft"]}
        grpo = common | {"learning_rate": learning_rate, "max_completion_length": MAX_TOKENS} | overrides
        if method == "box":
            config = build_article_config(
                **settings, grpo={"box_advantages": True, "max_steps": GRPO_STEPS, "warmup_steps": 5} | grpo
            )
        elif method == "sft":
            config = TrainConfig(
                **settings,
                method="sft",
                sft=sft | {"learning_rate": learning_rate, "max_steps": SFT_ONLY_STEPS} | overrides,
            )
        else:
            config = TrainConfig(**settings, method="sft+grpo", sft=sft, grpo=grpo)
        train(config, [recorder])
    return recorder.points


def find_first_crossing(points, target_f1, axis):
    """Return the `step` or `seconds` of the first measurement with `target_f1`, without interpolation."""
    return next((point[axis] for point in points[1:] if point["f1"] >= target_f1), float("inf"))


def interpolate_point(points, seconds):
    times = [point["seconds"] for point in points]
    return {name: round(np.interp(seconds, times, [point[name] for point in points]), 3) for name in points[0]}


def summarize_curves(curves):
    """The recipe is also timed to its first measurement with its final F1, so a plateau does not count against it."""
    target_f1 = curves["recipe"][-1]["f1"]
    # The default of `odvl train` is the supervised stage alone, which is the first stage of `sft+grpo`.
    curves = curves | {
        "default": [point for point in curves["sft+grpo"] if point["step"] <= TrainConfig().sft.max_steps]
    }
    equal_seconds = min(curves[method][-1]["seconds"] for method in ("sft", "sft+grpo"))

    def compute_ratio(method, axis):
        if target_f1 <= curves["recipe"][0]["f1"]:  # Every method would reach the target without learning.
            return None
        return round(
            find_first_crossing(curves["recipe"], target_f1, axis)
            / find_first_crossing(curves[method], target_f1, axis),
            2,
        )

    return {
        "box_credit_step_ratio": compute_ratio("box", "step"),
        "default_speedup": compute_ratio("default", "seconds"),
        "f1_before": curves["recipe"][0]["f1"],
        "at_equal_seconds": {
            method: interpolate_point(curves[method], equal_seconds) for method in ("sft", "sft+grpo")
        },
        "final": {method: points[-1] for method, points in curves.items()},
    }


def compare_methods(work_directory, seed):
    model_directory = pretrain_base_model(work_directory)
    curves = {method: run_method(method, model_directory, seed) for method in METHOD_TITLES}
    (work_directory / f"curves-{seed}.json").write_text(json.dumps(curves))
    return summarize_curves(curves)


def plot_curves(work_directory, file):
    runs = [json.loads(path.read_text()) for path in sorted(work_directory.glob("curves-*.json"))]
    figure = Figure((10, 3.6), layout="constrained")
    for axes, metric, label in zip(
        figure.subplots(1, 2), ("f1", "f1_50_95"), ("F1 at IoU 0.5", "F1 over IoU 0.5 to 0.95")
    ):
        for (method, title), color in zip(METHOD_TITLES.items(), COLORS):
            values = np.array([[(point["seconds"], point[metric]) for point in run[method][1:]] for run in runs])
            seconds = values[..., 0].mean(axis=0)
            axes.plot(seconds, values[..., 1].mean(axis=0), ".-", color=color, label=title)
            axes.fill_between(
                seconds, values[..., 1].min(axis=0), values[..., 1].max(axis=0), color=color, alpha=0.15, linewidth=0
            )
        axes.set(xscale="log", xlabel="training seconds", ylabel=label)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--work", type=Path, default=Path("outputs/time-to-quality"), help="keeps the models and curves"
    )
    parser.add_argument("--method", choices=METHOD_TITLES)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--overrides", type=json.loads, help='with --method, such as {"reply_weight": 0}')
    parser.add_argument("--dialect", help="instead, train a byte-level model in this dialect and print its F1")
    parser.add_argument("--plot", type=Path)
    flags = parser.parse_args()
    if flags.plot:
        plot_curves(flags.work, flags.plot)
    elif flags.dialect:
        print(json.dumps(measure_dialect(flags.dialect, pretrain_base_model(flags.work), flags.seed)))
    elif flags.method:
        model_directory = pretrain_base_model(flags.work)
        print(json.dumps(run_method(flags.method, model_directory, flags.seed, flags.learning_rate, flags.overrides)))
    else:
        print(json.dumps(compare_methods(flags.work, flags.seed)))


if __name__ == "__main__":
    main()
