import logging

import pytest
import tiny_model
from accelerate.state import AcceleratorState
from training.runs import SOURCE
from training.scenes import IMAGE_SIZE

from object_detection_vl.trainers.example_dataset import ExampleDataset

PRETRAINING_STEPS = 50


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """A tiny Qwen3-VL that writes inaccurate boxes in the `qwen3` dialect."""
    directory = tmp_path_factory.mktemp("tiny")
    processor = tiny_model.create_tiny_processor()
    model = tiny_model.create_tiny_model(processor.tokenizer, seed=0)
    examples = ExampleDataset.open(SOURCE, PRETRAINING_STEPS * tiny_model.BATCH_SIZE, image_size=IMAGE_SIZE)
    tiny_model.pretrain_model(model, processor, examples)
    tiny_model.save_model(model, processor, directory)
    return directory


@pytest.fixture(autouse=True)
def reset_accelerator():
    """The device and the precision are global in accelerate, and differ between tests on a machine with a GPU."""
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture
def package_log(caplog):
    caplog.set_level(logging.INFO, "object_detection_vl")
    return caplog
