"""The results of `train`, and the runs that it refuses or stops."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from pydantic_config import cli
from training.runs import FailingCallback, StepError, build_config, read_adapter, read_curve
from training.tiny_families import write_family_model
from transformers import Qwen3VLConfig

from object_detection_vl import InputError
from object_detection_vl.errors import RewardError
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.finetuning import callbacks, runner
from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.finetuning.plan import build_plan
from object_detection_vl.finetuning.runner import train
from object_detection_vl.finetuning.validation_loop import Evaluator
from object_detection_vl.inference.config import resolve_detect_config
from object_detection_vl.models.loading import load_processor
from object_detection_vl.models.saved_settings import read_saved_settings
from support.commands import ROOT

ARTICLE_RECIPE = ["@", str(ROOT / "examples/article.toml")]


def test_each_stage_is_evaluated_on_the_same_held_out_samples(model_directory):
    train(build_config(model_directory, eval_samples=3, validation_samples=0))
    runs, _ = read_runs(Path("run"))
    assert [run.name for run in runs] == ["run: before-held-out", "run: sft-held-out", "run: after-held-out"]
    (sample_ids,) = {tuple(rollout.id for rollout in run.rollouts) for run in runs}
    assert [sample_id.partition("-")[0] for sample_id in sample_ids] == ["val"] * 3


def test_logged_reward_is_the_weighted_sum_of_its_parts(model_directory):
    train(build_config(model_directory, method="grpo"))
    row = read_curve()[0]
    assert row["reward"] == pytest.approx(0.2 * row["rewards/format/mean"] + 0.8 * row["rewards/geometry/mean"])
    assert {"reward_group_std", "f1", "entropy", "completions/mean_length"} <= row.keys()


def test_supervised_stage_lowers_the_loss(model_directory):
    train(
        build_config(model_directory, sft={"max_steps": 8, "learning_rate": 3e-3}, options={"length": 2}, method="sft")
    )
    curve = read_curve("supervised")
    assert curve[-1]["loss"] < 0.9 * curve[0]["loss"]


def test_train_prints_nothing(model_directory, capfd):
    train(build_config(model_directory))
    output = capfd.readouterr()
    assert output.out == ""
    assert "grpo" not in output.err


def test_truncated_metric_equals_clipped_ratio(model_directory):
    train(build_config(model_directory, grpo={"max_completion_length": 15, "max_steps": 4}, method="grpo"))
    truncated = [row["truncated"] for row in read_curve()]
    assert truncated == pytest.approx([row["completions/clipped_ratio"] for row in read_curve()])
    assert 0 < sum(truncated) < len(truncated)


def test_looping_replies_stop_before_the_completion_limit(model_directory):
    processor = load_processor(str(model_directory))
    stop_token_ids = [processor.tokenizer.eos_token_id, processor.tokenizer.pad_token_id]
    grpo = {"max_steps": 1, "max_completion_length": 1000, "generation_kwargs": {"suppress_tokens": stop_token_ids}}
    train(build_config(model_directory, grpo=grpo, method="grpo"))
    (row,) = read_curve()
    assert row["completions/clipped_ratio"] == 1
    assert row["completions/max_length"] < 150


def test_tied_groups_stop_the_run_with_the_remedy(monkeypatch):
    monkeypatch.setattr(callbacks, "MAX_TIED_STEPS", 2)
    model = write_family_model("qwen3_vl", Path("random"))
    with pytest.raises(InputError, match=r"--method sft\+grpo"):
        train(build_config(model, grpo={"max_steps": 9, "max_completion_length": 100}, method="grpo"))
    assert len(read_curve()) == 2


def test_tied_groups_of_correct_replies_end_the_stage_normally():
    guard = callbacks.TiedGroupsGuard()
    state = SimpleNamespace(log_history=[{"frac_reward_zero_std": 1, "f1": 1.0}], logging_steps=10)
    control = SimpleNamespace(should_training_stop=False)
    guard.on_log(None, state, control)
    assert not control.should_training_stop
    guard.on_log(None, state, control)
    assert control.should_training_stop


def test_best_validated_weights_are_saved(model_directory, monkeypatch):
    scores = iter([0.0, 0.1, 0.9, 0.3])
    monkeypatch.setattr(Evaluator, "compute_score", lambda *_: next(scores))
    sft = {"max_steps": 3, "validation_steps": 1, "save_steps": 1, "save_total_limit": 3}
    train(build_config(model_directory, sft=sft, method="sft", eval_samples=1, validation_samples=2))
    torch.testing.assert_close(read_adapter(), read_adapter("run/sft/checkpoint-2"), rtol=0, atol=0)


def test_grpo_stage_that_lowers_the_validation_score_is_discarded(model_directory, monkeypatch):
    scores = iter([0.0, 0.1, 0.5, 0.5, 0.4, 0.3])
    monkeypatch.setattr(Evaluator, "compute_score", lambda *_: next(scores))
    train(build_config(model_directory, eval_samples=1, validation_samples=2))
    torch.testing.assert_close(read_adapter(), read_adapter("run/sft/model"), rtol=0, atol=0)


def test_raising_custom_reward_stops_the_run(model_directory):
    Path("reward.py").write_text("def fail(predictions, ground_truth):\n    raise KeyError('missing')\n")
    with pytest.raises(RewardError, match="missing"):
        train(build_config(model_directory, method="grpo", reward="reward.py:fail"))
    assert not Path("run/model").exists()


def test_four_bit_model_trains_both_stages(model_directory, monkeypatch):
    layer_types = set()
    add_adapter = runner.add_adapter

    def record_layer_types(model, options):
        layer_types.update(type(module).__name__ for module in model.get_decoder().modules())
        return add_adapter(model, options)

    monkeypatch.setattr(runner, "add_adapter", record_layer_types)
    train(build_config(model_directory, load_in_4bit=True))
    assert "Linear4bit" in layer_types
    assert all(weight.abs().max() > 0 for weight in read_adapter().values())


def test_rank_zero_trains_and_saves_every_weight(model_directory):
    train(build_config(model_directory, lora={"rank": 0}))
    assert [file.name for file in Path("run/model").glob("*.safetensors")] == ["model.safetensors"]


def test_prompt_settings_and_tile_size_are_saved_with_the_model(model_directory):
    settings = {
        "descriptions": {"window": "A dark rectangle."},
        "prompt_template": "Find {categories}. {descriptions} {answer_format}",
        "system_prompt": "Be exact.",
        "tile_size": 96,
    }
    train(build_config(model_directory, method="sft", options={"side": 128, "length": 4}, **settings))
    expected = settings | {"image_size": 64, "categories": ["window"], "dialect": "qwen3"}
    assert resolve_detect_config(model="run").model_dump(include=set(expected)) == expected


def test_query_mode_is_saved_with_the_model(model_directory, monkeypatch):
    monkeypatch.setattr("object_detection_vl.finetuning.answers.MEASURED_SAMPLE_COUNT", 4)
    scenes = {"source": "facades", "style": "flat", "difficulty": "easy", "queries": "referring"}
    train(build_config(model_directory, method="sft", **scenes))
    assert read_saved_settings("run")["queries"] == "referring"


def test_earlier_run_gives_its_adapter_and_prompt_settings(model_directory):
    train(build_config(model_directory, method="sft", system_prompt="Be exact.", output="first"))
    train(build_config("first", method="sft", sft={"learning_rate": 0}))
    torch.testing.assert_close(read_adapter(), read_adapter("first/model"))
    assert read_saved_settings("run")["system_prompt"] == "Be exact."


def test_finished_run_is_not_trained_again(model_directory):
    first = train(build_config(model_directory, output=None))
    assert train(build_config(model_directory, output=None), [FailingCallback(0)]) == first


def test_relabelled_data_does_not_find_a_finished_run(model_directory):
    Path("data").mkdir()
    source = build_plan(build_config(model_directory)).data.training.source
    rows = []
    for index in range(4):
        source[index].image.save(f"data/{index}.png")
        rows.append({"file_name": f"{index}.png", "objects": {"bbox": [[5, 5, 20, 20]], "category": ["window"]}})
    metadata = Path("data/metadata.jsonl")
    metadata.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {"source": "data", "box_format": "xywh", "method": "sft"}
    first = train(build_config(model_directory, output=None, **settings))

    metadata.write_text(metadata.read_text().replace("20, 20", "30, 20"))
    assert build_plan(build_config(model_directory, output=None, **settings)).output_directory != first.output_directory
    with pytest.raises(InputError, match="data_fingerprint"):
        train(build_config(model_directory, output=first.output_directory, **settings))


def test_memory_and_logging_settings_may_change_on_resume(model_directory):
    grpo = {"max_steps": 3, "save_steps": 1}
    with pytest.raises(StepError):
        train(build_config(model_directory, grpo=grpo, method="grpo"), [FailingCallback(1)])
    grpo |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 6, "activation_checkpointing": True}
    grpo |= {"logging_steps": 3, "save_steps": 5}
    config = build_config(model_directory, grpo=grpo, method="grpo", token_budget=50, eval_batch_size=1)
    train(config, [FailingCallback(0)])
    assert read_curve()[-1]["step"] == 3


def test_other_learning_rate_cannot_resume_a_checkpoint(model_directory):
    with pytest.raises(StepError):
        train(build_config(model_directory, sft={"save_steps": 1}), [FailingCallback(1)])
    with pytest.raises(InputError, match="sft"):
        train(build_config(model_directory, sft={"learning_rate": 1e-3}))


def test_run_that_failed_before_its_first_step_does_not_block_its_directory(model_directory):
    with pytest.raises(StepError):
        train(build_config(model_directory, eval_samples=1), [FailingCallback(0)])
    train(build_config(model_directory, eval_samples=2, method="sft"))
    assert [len(run.rollouts) for run in read_runs(Path("run"))[0]] == [2, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": "nowhere"}, "nowhere"),
        ({"eval_sources": ["nowhere"], "eval_samples": 1}, "nowhere"),
        ({"split": "val", "eval_samples": 1}, "--eval-samples 0"),
        ({"grpo": {"learning_rat": 1}}, "learning_rat"),
        ({"grpo": {"num_generations": 4}}, "divisible"),
        ({"load_in_4bit": True, "lora": {"rank": 0}}, "--lora.rank 0"),
    ],
)
def test_invalid_setting_fails_before_the_model_is_read(changes, message):
    Path("no-such-model").mkdir()
    Path("no-such-model/config.json").write_text("{}")
    with pytest.raises(InputError, match=message):
        train(build_config("no-such-model", **changes))
    assert not Path("run").exists()


def test_large_model_is_not_started_on_a_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Qwen3VLConfig().save_pretrained("large")
    with pytest.raises(InputError, match=r"No GPU was found: .+ --device cpu"):
        train(build_config("large"))


def test_flags_of_the_example_script_reach_trl(model_directory):
    flags = f"--model {model_directory} --source {build_config('').source} --split train --dialect qwen3 --output run"
    flags += " --eval-samples 0 --eval-batch-size 2 --generation transformers"
    flags += " --lora.rank 4 --lora.alpha 8 --lora.targets .*q_proj --grpo.max-steps 1 --grpo.epsilon 0.3"
    train(cli(TrainConfig, args=[*ARTICLE_RECIPE, *flags.split()]))
    arguments = torch.load("run/model/training_args.bin", weights_only=False)
    assert (arguments.epsilon, arguments.beta, arguments.generation_batch_size) == (0.3, 0.02, 30)
    assert {name.split(".")[-3] for name in read_adapter()} == {"q_proj"}


def test_example_file_is_a_valid_config():
    config = cli(TrainConfig, args=[*ARTICLE_RECIPE, "@", str(ROOT / "examples/tiny.toml"), "--grpo.max-steps", "1"])
    assert (config.grpo.num_generations, config.grpo.max_steps, config.lora.rank) == (8, 1, 0)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--source facades", ["sft"]),
        ("--max-tokens 100 --generation transformers", ["sft"]),
        ("--grpo.max-steps 5", ["sft", "grpo"]),
        ("--grpo.top-k 5", ["sft", "grpo"]),
        ("--reward smooth", ["sft", "grpo"]),
        ("--method sft --reward smooth", ["sft"]),
    ],
)
def test_grpo_runs_only_when_requested(arguments, expected):
    assert cli(TrainConfig, args=arguments.split()).stages == expected
