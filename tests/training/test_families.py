"""Every supported model family gets an adapter, trains, and has TRL's gradient."""

import re

import pytest
from training.gradients import compute_gradient, compute_relative_error
from training.runs import build_config, read_adapter, read_curve
from training.tiny_families import FAMILIES, LAYER_COUNT, write_family_model
from trl import GRPOTrainer

from object_detection_vl import InputError
from object_detection_vl.finetuning.config import GrpoOptions, LoraOptions
from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer
from object_detection_vl.finetuning.lora import find_lora_targets
from object_detection_vl.finetuning.runner import train
from object_detection_vl.models.loading import load_architecture

DECODER_LAYER_PATTERN = re.compile(r"(?:language_model|text_model)\.layers\.(\d+)\.(\w+)")


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def family_directory(family, tmp_path_factory):
    return write_family_model(family, tmp_path_factory.mktemp("model"))


def test_lora_targets_are_the_attention_and_mlp_of_every_decoder_layer(family_directory):
    targets = find_lora_targets(load_architecture(str(family_directory)), LoraOptions())
    matches = [DECODER_LAYER_PATTERN.search(name) for name in targets]
    assert all(matches)
    blocks = {(int(match[1]), match[2].rpartition("_")[2]) for match in matches}
    assert blocks == {(index, block) for index in range(LAYER_COUNT) for block in ("attn", "mlp")}


def test_vision_option_adds_targets_in_the_tower(family_directory):
    model = load_architecture(str(family_directory))
    added = set(find_lora_targets(model, LoraOptions(vision=True))) - set(find_lora_targets(model, LoraOptions()))
    assert added
    assert all(re.search("visual|vision", name) for name in added)


def test_connector_option_adapts_the_connector_or_raises(family, family_directory):
    model = load_architecture(str(family_directory))
    if family == "gemma3":  # Its connector is a bare matrix.
        with pytest.raises(InputError, match=r"--lora\.connector"):
            find_lora_targets(model, LoraOptions(connector=True))
        return
    added = set(find_lora_targets(model, LoraOptions(connector=True))) - set(find_lora_targets(model, LoraOptions()))
    assert added
    assert all(re.search("merger|connector|projector", name) for name in added)


def test_both_stages_train(family_directory):
    grpo = {"max_steps": 1, "max_completion_length": 140}
    train(build_config(family_directory, sft={"max_steps": 1}, grpo=grpo, dialect="qwen3"))
    assert all(weight.abs().max() > 0 for weight in read_adapter().values())
    assert [len(read_curve(stage)) for stage in ("supervised", "GRPO")] == [1, 1]


def test_gradient_equals_stock_trl_with_or_without_sharing(family, family_directory, package_log):
    expected, _ = compute_gradient(GRPOTrainer, family_directory)
    actual, trainer = compute_gradient(
        DetectionGRPOTrainer, family_directory, options=GrpoOptions(box_advantages=False)
    )
    assert compute_relative_error(actual, expected) < 1e-4
    is_recurrent = family == "qwen3_5"
    assert trainer.shares_prompts is not is_recurrent
    assert ("Prompts are not shared" in package_log.text) is is_recurrent
