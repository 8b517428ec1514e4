"""The vLLM corrections, through TRL's own colocate code."""

import os
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from packaging.version import Version
from peft import LoraConfig, inject_adapter_in_model
from training.fake_vllm import FakeEngine
from training.runs import build_config, read_curve
from transformers import Qwen3VLConfig
from trl.generation import vllm_generation
from trl.trainer import grpo_trainer

from object_detection_vl import InputError
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.finetuning import vllm_planning
from object_detection_vl.finetuning.grpo_trainer import merge_lora_without_bias
from object_detection_vl.finetuning.plan import build_plan
from object_detection_vl.finetuning.runner import train
from object_detection_vl.finetuning.vllm_checks import LogprobMonitor, SamplerMismatchError, round_stochastically

DIFFERENCE = "sampling/sampling_logp_difference/mean"


@pytest.fixture
def engines(monkeypatch):
    """Install `FakeEngine` as vLLM 0.35, and return the list of the engines that get created."""
    created = []

    def create_engine(**options):
        created.append(FakeEngine(**options))
        return created[-1]

    def is_vllm_available(min_version="0"):
        return Version(min_version) <= Version("0.35.0")

    monkeypatch.setattr(vllm_generation, "LLM", create_engine, raising=False)
    monkeypatch.setattr(vllm_generation, "SamplingParams", SimpleNamespace, raising=False)
    for module in (vllm_generation, vllm_planning, grpo_trainer):
        monkeypatch.setattr(module, "is_vllm_available", is_vllm_available)
    with patch.dict(os.environ):  # TRL sets the variables of a distributed run for vLLM.
        yield created


def build_colocate_config(model_directory, **changes):
    return build_config(model_directory, **{"method": "grpo", "generation": "colocate", "device": "cpu"} | changes)


def test_prompts_reach_vllm_with_one_image_token(model_directory, engines):
    train(build_colocate_config(model_directory, grpo={"max_steps": 1}))
    (engine,) = engines
    ((prompts, _),) = engine.requests
    assert [prompt["prompt_token_ids"].count(engine.processor.image_token_id) for prompt in prompts] == [1] * 6


def test_updated_weights_reach_vllm(model_directory, engines):
    train(build_colocate_config(model_directory, grpo={"max_steps": 3, "learning_rate": 3e-3}))
    assert [row[DIFFERENCE] for row in read_curve()] == pytest.approx([0, 0, 0], abs=1e-4)


def test_other_prompt_tokens_stop_the_run(model_directory, engines, monkeypatch):
    monkeypatch.setattr(FakeEngine, "extra_image_tokens", 1)
    with pytest.raises(SamplerMismatchError, match="prompt"):
        train(build_colocate_config(model_directory))
    assert read_curve() == []


def test_other_log_probabilities_stop_the_run_in_the_third_step(model_directory, engines, monkeypatch):
    monkeypatch.setattr(FakeEngine, "logprob_offset", -0.5)
    with pytest.raises(SamplerMismatchError, match=r"0\.50"):
        train(build_colocate_config(model_directory, grpo={"max_steps": 5}))
    assert [row["step"] for row in read_curve()] == [1, 2]


def test_isolated_noisy_steps_do_not_stop_the_run():
    monitor = LogprobMonitor(limit=0.1)
    for difference in (0.5, 0.5, 0.01, 0.5):
        monitor.check_difference(difference)
    assert monitor.mismatch_count == 1


def test_evaluation_through_vllm_is_greedy_and_training_is_not(model_directory, engines):
    settings = {"grpo": {"max_steps": 1}, "eval_samples": 3, "validation_samples": 0}
    train(build_colocate_config(model_directory, **settings))
    assert [parameters.temperature for _, parameters in engines[0].requests] == [0, 1, 0]
    train(build_colocate_config(model_directory, **settings, generation="transformers", output="reference"))
    actual, expected = (read_runs(Path(name))[0][0].rollouts for name in ("run", "reference"))
    assert [rollout.reply for rollout in actual] == [rollout.reply for rollout in expected]


def test_vllm_is_not_started_on_a_cpu_by_accident(engines):
    assert vllm_planning.select_generation(build_config("", generation="auto"), has_gpu=False) == "transformers"
    with pytest.raises(InputError, match="--device cpu"):
        vllm_planning.select_generation(build_config("", generation="colocate"), has_gpu=False)


def test_merge_into_bfloat16_keeps_a_small_update():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(512, 512, dtype=torch.bfloat16))
    layer = inject_adapter_in_model(LoraConfig(r=8, lora_alpha=8, target_modules=["0"]), model)[0]
    torch.nn.init.normal_(layer.lora_B["default"].weight, std=2e-4)
    weight = layer.base_layer.weight.detach()
    update = layer.get_delta_weight("default").detach().float()

    def compute_kept_fraction(merge):
        return ((merge(layer, weight).float() - weight.float()) * update).sum() / update.square().sum()

    assert compute_kept_fraction(vllm_generation._merge_lora) < 0.6
    assert compute_kept_fraction(merge_lora_without_bias) == pytest.approx(1, abs=0.03)


def test_stochastic_rounding_keeps_representable_values():
    weight = torch.randn(1000).bfloat16()
    assert torch.equal(round_stochastically(weight.float()), weight)


@pytest.mark.parametrize(
    ("billions", "settings", "total_gib", "expected"),
    [
        (2.13, {}, 24, 0.45),
        (2.13, {}, 80, 0.25),
        (8.8, {}, 24, None),
        (8.8, {"load_in_4bit": True}, 24, None),
        (2.13, {"lora": {"rank": 0}}, 24, None),
    ],
)
def test_vllm_memory_fraction_leaves_room_for_the_trainer(billions, settings, total_gib, expected):
    config = Qwen3VLConfig(text_config={"num_hidden_layers": 28, "num_key_value_heads": 8, "head_dim": 128})
    model = SimpleNamespace(config=config, num_parameters=lambda: billions * 1e9)
    limits = SimpleNamespace(
        vllm_max_model_length=4500, max_completion_length=4000, per_device_train_batch_size=30, steps_per_generation=1
    )
    fraction = vllm_planning.compute_vllm_memory_fraction(
        build_config("", **settings), model, limits, total_gib * 2**30
    )
    assert fraction == pytest.approx(expected, abs=0.01)


def test_greedy_evaluation_avoids_temperature_zero_with_sampling_masks(model_directory, engines, monkeypatch):
    monkeypatch.setattr(FakeEngine, "generate", lambda self, prompts, sampling_params, **_: raise_with(sampling_params))
    with pytest.raises(LookupError) as caught:
        train(build_colocate_config(model_directory, grpo={"top_p": 0.9}, eval_samples=1))
    parameters = caught.value.args[0]
    assert (parameters.temperature, parameters.top_k) == (1, 1)


def raise_with(value):
    raise LookupError(value)


def test_processor_options_are_refused_with_vllm(model_directory, engines):
    with pytest.raises(InputError, match="--generation transformers"):
        train(build_colocate_config(model_directory, processor_options={"max_pixels": 1024}))
    assert not engines


def test_server_without_weight_transfer_is_refused_in_the_plan(model_directory, engines):
    Path("server_info").write_text(
        '{"vllm_config": {"lora_config": {"max_lora_rank": 16}, "weight_transfer_config": null}}'
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        settings = {"generation": "server", "server_url": f"http://127.0.0.1:{server.server_port}"}
        assert build_plan(build_config(model_directory, **settings)).grpo_arguments.vllm_mode == "server"
        for lora in ({"rank": 0}, {"vision": True}, {"connector": True}):
            with pytest.raises(InputError, match="--weight-transfer-config"):
                build_plan(build_config(model_directory, lora=lora, **settings))
        server.shutdown()


def test_real_vllm_agrees_with_the_trainer(model_directory):
    pytest.importorskip("vllm", reason="vLLM's own builds require a GPU")
    train(build_config(model_directory, method="grpo", generation="colocate", eval_samples=2))
    assert max(row[DIFFERENCE] for row in read_curve()) < 0.05
