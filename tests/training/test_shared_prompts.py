"""Sharing prompts and splitting by a token budget change the cost of a step, and not its gradient."""

import pytest
import torch
from training.gradients import compute_gradient, compute_relative_error
from training.runs import SOURCE, build_config, read_curve
from transformers.models.qwen3_vl.modeling_qwen3_vl import Qwen3VLVisionModel
from trl import GRPOTrainer

from object_detection_vl.finetuning import grpo_trainer
from object_detection_vl.finetuning.config import GrpoOptions, LoraOptions
from object_detection_vl.finetuning.feature_cache import cache_vision_features
from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer
from object_detection_vl.finetuning.micro_batches import count_prompt_copies, split_by_token_budget
from object_detection_vl.finetuning.runner import train
from object_detection_vl.finetuning.sft_trainer import AnswerCollator
from object_detection_vl.finetuning.shared_prompt import SharedPrompt
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.trainers import trl

REPLY_ADVANTAGES = GrpoOptions(box_advantages=False)


@pytest.mark.parametrize(
    "settings",
    [
        {"lora": LoraOptions(vision=True, connector=True)},
        {"arguments": {"loss_type": "grpo"}},
        {"arguments": {"loss_type": "bnpo"}},
        {"arguments": {"loss_type": "dr_grpo"}},
        {"arguments": {"temperature": 0.7}},
        {"arguments": {"activation_checkpointing": True}},
    ],
    ids=["vision", "grpo", "bnpo", "dr_grpo", "temperature", "checkpointing"],
)
def test_gradient_equals_stock_trl(model_directory, settings):
    expected, _ = compute_gradient(GRPOTrainer, model_directory, **settings)
    actual, trainer = compute_gradient(DetectionGRPOTrainer, model_directory, **settings, options=REPLY_ADVANTAGES)
    assert compute_relative_error(actual, expected) < 1e-4
    assert trainer.shares_prompts is not trainer.args.activation_checkpointing


@pytest.mark.parametrize("completion_budget", [1, 8, 24], ids=["all_over", "some_over", "none_over"])
def test_gradient_does_not_depend_on_the_token_budget(model_directory, completion_budget):
    lora = LoraOptions(vision=True)
    expected, trainer = compute_gradient(DetectionGRPOTrainer, model_directory, lora)
    prompt_ids = trainer._buffered_inputs[0]["prompt_ids"][0]
    budget = len(prompt_ids) + completion_budget
    actual, _ = compute_gradient(DetectionGRPOTrainer, model_directory, lora, token_budget=budget)
    assert compute_relative_error(actual, expected) < 1e-4


def test_disagreeing_shared_computation_is_not_used(model_directory, monkeypatch, package_log):
    monkeypatch.setattr(SharedPrompt, "compute_logprobs", lambda self, ids, mask: (torch.zeros(ids.shape), None))
    expected, _ = compute_gradient(GRPOTrainer, model_directory)
    actual, _ = compute_gradient(DetectionGRPOTrainer, model_directory, options=REPLY_ADVANTAGES)
    assert compute_relative_error(actual, expected) < 1e-4
    assert "Prompts are not shared" in package_log.text


@pytest.mark.parametrize("lora", [{}, {"vision": True}], ids=["frozen", "trained"])
def test_step_encodes_each_image_at_most_twice(model_directory, monkeypatch, lora):
    image_counts = []
    forward = Qwen3VLVisionModel.forward

    def count_images(self, pixels, grid_thw, **options):
        image_counts.append(len(grid_thw))
        return forward(self, pixels, grid_thw, **options)

    monkeypatch.setattr(Qwen3VLVisionModel, "forward", count_images)
    totals = []
    for step_count in (1, 2):
        image_counts.clear()
        grpo = {"max_steps": step_count}
        train(build_config(model_directory, grpo=grpo, method="grpo", lora=lora, output=f"run-{step_count}"))
        totals.append(sum(image_counts))
    assert totals[1] - totals[0] <= 2 * 2  # Two images, for generation and for the update.


@pytest.mark.parametrize(("is_frozen", "expected_counts"), [(True, [2, 1]), (False, [2, 2])])
def test_frozen_tower_encodes_each_image_once_in_any_batch(model_directory, monkeypatch, is_frozen, expected_counts):
    image_counts = []
    forward = Qwen3VLVisionModel.forward

    def count_images(self, pixels, grid_thw, **options):
        image_counts[-1] += len(grid_thw)
        return forward(self, pixels, grid_thw, **options)

    model = load_model(str(model_directory), "float32", torch.device("cpu")).requires_grad_(not is_frozen)
    collator = AnswerCollator(ChatCodec(load_processor(str(model_directory))))
    rows = trl.dataset(SOURCE, 3, image_size=64)
    batches = [collator([rows[0], rows[1]]), collator([rows[2], rows[0]])]
    expected = [model(**batch).logits for batch in batches]
    monkeypatch.setattr(Qwen3VLVisionModel, "forward", count_images)
    cache_vision_features(model)
    for batch, logits in zip(batches, expected):
        image_counts.append(0)
        torch.testing.assert_close(model(**batch).logits, logits, atol=1e-4, rtol=1e-4)
    assert image_counts == expected_counts


def test_generation_is_split_when_a_group_does_not_fit(model_directory, monkeypatch):
    monkeypatch.setattr(grpo_trainer, "compute_generation_batch_size", lambda *_: 2)
    batch_sizes = []
    generate = GRPOTrainer._generate_single_turn

    def record_batch_size(self, *arguments):
        result = generate(self, *arguments)
        batch_sizes.append(len(result[0]))
        return result

    monkeypatch.setattr(GRPOTrainer, "_generate_single_turn", record_batch_size)
    train(build_config(model_directory, grpo={"max_steps": 1}, method="grpo"))
    assert batch_sizes == [2, 2, 2]
    assert len(read_curve()) == 1


def test_micro_batches_fit_the_budget_after_padding():
    assert split_by_token_budget(range(5), [10, 50, 20, 200, 20], budget=110, overhead=5) == [[3], [1], [2, 4, 0]]
    assert split_by_token_budget(range(3), [10, 90, 12], budget=999, overhead=0, batch_cost=9) == [[1], [2, 0]]


@pytest.mark.parametrize(("run_lengths", "max_count", "expected"), [([15, 15], 99, 15), ([15], 14, 5), ([4, 2], 9, 2)])
def test_prompt_copy_count_divides_every_run(run_lengths, max_count, expected):
    images = [image for length in run_lengths for image in [object()] * length]
    assert count_prompt_copies(images, max_count) == expected
