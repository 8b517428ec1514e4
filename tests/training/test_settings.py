"""Each accepted setting takes effect, a model keeps its settings, and a run that would fail is refused at once."""

import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from training.runs import FailingCallback, StepError, build_config, read_adapter, read_curve, write_scene_dataset
from training.tiny_families import write_family_model
from transformers import TrainerCallback

import object_detection_vl as odvl
from object_detection_vl import InputError
from object_detection_vl.cli.train import train_model
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.finetuning import runner
from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.finetuning.merge import merge_adapter
from object_detection_vl.finetuning.plan import build_plan
from object_detection_vl.finetuning.runner import train
from object_detection_vl.inference.config import resolve_detect_config
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_processor
from object_detection_vl.report import write_report


def build_sft_config(model, sft, **changes):
    settings = build_config(model, method="sft", **changes).model_dump(exclude_unset=True)
    return TrainConfig(**settings | {"sft": sft})


@pytest.mark.parametrize(("sft", "changes"), [({"num_train_epochs": "2"}, {}), ({}, {"epochs": 2})])
def test_epochs_set_the_step_count(model_directory, sft, changes):
    assert build_plan(build_sft_config(model_directory, sft, **changes)).sft_arguments.max_steps == 2 * 40 // 8


def test_seed_sets_the_order_of_a_dataset(model_directory):
    write_scene_dataset("data", "train", 12)
    plans = [build_plan(build_config(model_directory, source="data", seed=seed)) for seed in (1, 1, 2)]
    first, repeated, other = ([example.sample.id for example in plan.data.training] for plan in plans)
    assert first == repeated != other


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epochs": 1}, "max-steps"),
        ({"sft": {"packing": True}}, "--sft.packing"),
        ({"sft": {"eval_steps": 5}}, "--eval-samples"),
        ({"sft": {"hub_token": "secret"}}, "HF_TOKEN"),
        ({"sft": {"report_to": "wandb"}}, "pip install wandb"),
        ({"grpo": {"report_to": "tensorboard"}}, "pip install tensorboard"),
        ({"grpo": {"lr_scheduler_kwargs": {"typo": 1}}}, "typo"),
        ({"lora": {"targets": "nothing"}}, "matches no"),
        ({"lora": {"rank": 0, "vision": True}}, "--lora.vision"),
        ({"augment": {"enabled": False, "flip": True}}, "--augment.flip"),
        ({"server_url": "http://127.0.0.1:9"}, "--server-url"),
        ({"options": {"label": "猫"}}, "tokenizer cannot write.*猫"),
    ],
)
def test_setting_is_refused_before_the_weights_load(model_directory, monkeypatch, changes, message):
    monkeypatch.delattr(runner, "load_model")
    with pytest.raises(InputError, match=message):
        train(build_config(model_directory, **changes))
    assert not Path("run").exists()


def test_flag_of_a_stage_that_is_not_run_is_refused():
    with pytest.raises(InputError, match=r"--grpo\.beta has no effect"):
        train_model("--method", "sft", "--grpo.beta", "0.1")


def test_copied_validation_split_is_refused(model_directory):
    write_scene_dataset("data/train", "train", 4)
    shutil.copytree("data/train", "data/val")
    with pytest.raises(InputError, match="copy of a training image"):
        build_plan(build_config(model_directory, source="data", eval_samples=4))


def test_crowded_image_is_trained_on(model_directory):
    write_scene_dataset("data/train", "train", 120)
    write_scene_dataset("data/val", "val", 1)
    boxes = odvl.Boxes.from_xyxy([[index, 0, index + 10, 10] for index in range(0, 900, 10)], ["window"] * 90)
    shutil.copy("data/train/0.png", "data/train/crowd.png")
    with Path("data/train/metadata.jsonl").open("a") as file:
        file.write(f'\n{{"file_name": "crowd.png", "ground_truth": {boxes.to_records()}}}'.replace("'", '"'))
    plan = build_plan(build_sft_config(model_directory, {"batch_size": 1}, source="data", epochs=1))
    assert max(len(example.sample.boxes) for example in plan.build_stage_examples("sft")) == 90
    assert plan.max_tokens > 5 * 90


def test_mix_augments_only_its_finite_part(model_directory):
    write_scene_dataset("data", "train", 12)
    Path("mix.toml").write_text('[[parts]]\nsource = "data"\n[[parts]]\nstyle = "line"\ndifficulty = "easy"')
    examples = runner.build_plan(build_config(model_directory, source="mix.toml", augment={})).data.training
    examples.count = 12
    is_changed = {
        example.sample.id.endswith(".png"): example.sample.image != examples.source[index].image
        for index, example in enumerate(examples)
    }
    assert is_changed == {True: True, False: False}


def test_continued_run_keeps_its_labels_and_adapter(model_directory):
    write_scene_dataset("data", "train", 12, get_label=lambda index: ("pane", "glass", "door")[index % 3])
    labels = {"rename": {"pane": "window", "glass": "window"}, "categories": ["window"]}
    train(build_config(model_directory, method="sft", source="data", lora={"rank": 4}, output="first", **labels))
    shutil.copytree("data", "new-data")
    plan = build_plan(build_config("first", method="sft", source="new-data"))
    assert (plan.data.training.source.categories, plan.config.lora.rank) == (("window",), 4)
    for lora in ({"rank": 8}, {"vision": True}, {"targets": ".*q_proj"}):
        with pytest.raises(InputError, match=f"--lora.{next(iter(lora))}.*odvl merge"):
            build_plan(build_config("first", method="sft", source="data", lora=lora))


def test_copied_checkpoint_has_the_settings_of_its_run(model_directory):
    with pytest.raises(StepError):
        train(build_config(model_directory, sft={"save_steps": 1}, tile_size=48), [FailingCallback(1)])
    shutil.copytree("run/sft/checkpoint-1", "copy")
    config = resolve_detect_config(model="copy")
    assert (config.categories, config.image_size, config.tile_size) == (["window"], 64, 48)
    assert resolve_detect_config(model="copy", query="the leftmost one").tile_size is None


@pytest.mark.parametrize("validation_samples", [2, 32])  # The 40 samples are too few for 32.
def test_diverged_supervised_stage_is_discarded_and_reported(model_directory, validation_samples):
    settings = {"eval_samples": 2, "validation_samples": validation_samples}
    train(build_config(model_directory, method="sft", sft={"learning_rate": 10, "max_steps": 3}, **settings))
    before, after = ([rollout.reply for rollout in run.rollouts] for run in read_runs(Path("run"))[0])
    assert before == after
    write_report([Path("run")], Path("report.html"))
    assert all("training was discarded" in Path(file).read_text() for file in ("report.html", "run/model/README.md"))


def test_user_reward_selects_the_checkpoint(model_directory):
    Path("reward.py").write_text("def get_constant(predictions, ground_truth):\n    return 5.0\n")
    settings = {"eval_samples": 1, "validation_samples": 2, "format_weight": 0, "geometry_weight": 1}
    train(build_config(model_directory, method="grpo", reward="reward.py:get_constant", **settings))
    assert "validation reward: 5.000 at step 0" in Path("run/model/README.md").read_text()


def test_four_bit_run_is_used_and_merged_as_it_was_scored(model_directory):
    class LayerCheck(TrainerCallback):
        def on_train_begin(self, *_, model, **__):
            assert isinstance(model, PeftModel)
            assert "Linear4bit" not in {type(layer).__name__ for layer in model.get_encoder("image").modules()}
            assert {weight.dtype for weight in model.parameters() if weight.requires_grad} == {torch.float32}

    write_scene_dataset("data/train", "train", 4)
    write_scene_dataset("data/val", "val", 6)
    train(build_config(model_directory, method="sft", source="data", load_in_4bit=True, eval_samples=6), [LayerCheck()])
    merge_adapter(Path("run"), Path("merged"))
    expected = sorted(rollout.reply for rollout in read_runs(Path("run"))[0][1].rollouts)
    for model in ("run", "merged"):
        assert sorted(result.reply for result in odvl.detect("data/val", model=model)) == expected


def test_micro_batches_give_the_gradient_of_one_batch(model_directory):
    sft = {"batch_size": 6, "max_steps": 1, "learning_rate": 1e-2, "optim": "sgd", "max_grad_norm": 0}
    for budget in (10, 10**6):
        train(build_config(model_directory, method="sft", sft=sft, token_budget=budget, output=str(budget)))
    torch.testing.assert_close(read_adapter("10/model"), read_adapter("1000000/model"), atol=1e-7, rtol=1e-4)
    assert read_curve("supervised", "10")[0]["loss"] == pytest.approx(
        read_curve("supervised", "1000000")[0]["loss"], 1e-4
    )


def test_answer_closes_the_reasoning_block_that_the_template_opens():
    processor = load_processor(str(write_family_model("smolvlm", Path("model"))))
    processor.chat_template = processor.chat_template.replace("assistant: ", "assistant: <think>\n")
    codec = ChatCodec(processor)
    assert codec.decode_reply(codec.encode_answer("[]")).text == "\n</think>\n\n[]"


def test_image_size_bounds_the_crops_of_a_splitting_processor():
    processor = load_processor(str(write_family_model("smolvlm", Path("model"))))
    processor.image_processor.do_image_splitting = True
    processor.image_processor.size = {"longest_edge": 256}
    processor.save_pretrained("model")
    plan = build_plan(build_config("model", dialect="qwen3"))
    prompt = plan.data.training[0].prompt
    assert plan.codec.encode_prompts([prompt.to_template_messages()], [prompt.image])["pixel_values"].size(1) == 1


def test_full_disk_gets_a_message(model_directory):
    class FullDisk(TrainerCallback):
        def on_step_end(self, *_, **__):
            Path("/dev/full").write_bytes(b"0")

    with pytest.raises(InputError, match="disk of run is full"):
        train(build_config(model_directory), [FullDisk()])
