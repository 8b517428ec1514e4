"""Fails when TRL changes code that finetuning/grpo_trainer.py overrides, calls or patches.

After an upgrade, read TRL's diff of each failing function, adapt the trainer, and then record the new digest.
"""

import hashlib
import inspect
import io
import tokenize
from operator import attrgetter

import pytest
import trl
from trl import GRPOTrainer

from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer

DIGESTS = {
    "GRPOTrainer._calculate_rewards": "5bffeccd8cf5",
    "GRPOTrainer._compute_loss": "ba7e5a8ff588",
    "GRPOTrainer._generate": "3f8e84e6cfa4",
    "GRPOTrainer._generate_and_score_completions": "6a741cfd2981",
    "GRPOTrainer._generate_single_turn": "4c2b77dd51ae",
    "GRPOTrainer._get_image_inputs": "40e42ae9a1a9",
    "GRPOTrainer._get_per_token_logps_and_entropies": "a4d5f25cf974",
    "GRPOTrainer._prepare_inputs": "0307c6a87f6b",
    "GRPOTrainer._tokenize_prompts": "361668e3eade",
    "GRPOTrainer.compute_loss": "f7b954e8b5fe",
    "GRPOTrainer.get_train_dataloader": "4177e79a2148",
    "GRPOTrainer.training_step": "c1aef65ce2ad",
    "generation.vllm_generation._merge_lora": "a62444434b2b",
    "generation.vllm_generation.VLLMGeneration._iter_model_params": "e9f5fc5da56e",
    "generation.vllm_generation.VLLMGeneration.generate": "d82c302e8163",
    "generation.vllm_generation.VLLMGeneration.sync_weights": "d0b7b4ae08c6",
}


def compute_source_digest(function):
    """Return a digest of the source without comments and line breaks, which is the same in every Python version."""
    source = inspect.getsource(function)
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            source = source.replace(token.string, "", 1)
    return hashlib.sha256("".join(source.split()).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", DIGESTS)
def test_trl_function_is_unchanged(name):
    assert compute_source_digest(attrgetter(name)(trl)) == DIGESTS[name]


def test_every_override_has_a_digest():
    methods = {name for name, value in vars(DetectionGRPOTrainer).items() if inspect.isfunction(value)}
    methods -= {"__init__", "__annotate_func__"}  # Python 3.14 generates the second for annotated classes.
    overrides = {f"GRPOTrainer.{name}" for name in methods if hasattr(GRPOTrainer, name)}
    assert overrides - DIGESTS.keys() == set()
