"""Augmentation, the validation split, the supervised labels and the token limits."""

from dataclasses import replace

import numpy as np
import pytest
from training.runs import build_config
from training.scenes import Scenes

from object_detection_vl.finetuning.augmentation import Augmentation
from object_detection_vl.finetuning.config import AugmentationOptions
from object_detection_vl.finetuning.data import open_run_data
from object_detection_vl.finetuning.plan import build_plan
from object_detection_vl.finetuning.sft_trainer import IGNORED_LABEL, AnswerCollator
from object_detection_vl.trainers import trl

AUGMENTATION = Augmentation(AugmentationOptions(vertical_flip=True), seed=0)


def compare_masks(sample):
    """Return the precision and the recall of the pixels inside the boxes, against the dark pixels."""
    is_dark = np.asarray(sample.image.convert("L")) < 110
    is_boxed = np.zeros_like(is_dark)
    for left, top, right, bottom in np.rint(sample.boxes.to_pixels(sample.image.size)).astype(int):
        is_boxed[top:bottom, left:right] = True
    return is_dark[is_boxed].mean(), is_boxed[is_dark].mean()


def test_boxes_follow_the_augmented_image():
    scenes = Scenes(side=256)
    samples = [AUGMENTATION(scenes[index], epoch) for index in range(10) for epoch in range(3)]
    precisions, recalls = zip(*map(compare_masks, samples))
    assert min(precisions) > 0.95
    assert np.median(recalls) > 0.97  # The remainder of an object that a crop mostly removes has no box.


def test_augmentation_depends_only_on_seed_sample_and_epoch():
    sample = Scenes()[0]
    first = AUGMENTATION(sample, 0)
    other_epoch = AUGMENTATION(sample, 1)
    repeated = AUGMENTATION(sample, 0)
    assert (repeated.image.tobytes(), repeated.boxes) == (first.image.tobytes(), first.boxes)
    assert other_epoch.boxes != first.boxes
    assert replace(AUGMENTATION, seed=1)(sample, 0).boxes != first.boxes


def test_sample_with_a_query_is_not_augmented():
    sample = replace(Scenes()[0], query="the leftmost window")
    assert AUGMENTATION(sample, 0) is sample


def test_images_are_not_mirrored_by_default():
    sample = Scenes(label="b")[0]
    augmentation = Augmentation(AugmentationOptions(min_crop_area=1.0), seed=0)
    for epoch in range(8):
        np.testing.assert_allclose(augmentation(sample, epoch).boxes.xyxy, sample.boxes.xyxy, atol=60)


@pytest.fixture
def run_data():
    return open_run_data(build_config("", augment={}, eval_samples=4, validation_samples=4), seed=0)


def is_unchanged(example):
    split, _, index = example.sample.id.partition("-")
    return example.sample.image.tobytes() == Scenes(split)[int(index)].image.tobytes()


def test_finite_dataset_is_augmented_only_in_training(run_data):
    assert not any(map(is_unchanged, run_data.training))
    assert list(map(is_unchanged, [*run_data.validation, *run_data.evaluations["held-out"]])) == [True] * 8


def test_training_validation_and_evaluation_samples_are_disjoint(run_data):
    datasets = (run_data.training, run_data.validation, run_data.evaluations["held-out"])
    sample_ids = [example.sample.id for dataset in datasets for example in dataset]
    assert len(set(sample_ids)) == len(sample_ids) == 44


def test_supervised_labels_are_the_answer_and_the_stop_token(model_directory):
    plan = build_plan(build_config(model_directory))
    examples = plan.build_stage_examples("sft")
    batch = AnswerCollator(plan.codec)(list(trl.dataset(examples)))
    answers = [plan.codec.processor.decode(labels[labels != IGNORED_LABEL]) for labels in batch["labels"]]
    assert answers == [example.key.format_answer() + "<|im_end|>" for example in examples]


def test_samples_over_the_completion_limit_are_replaced(model_directory):
    plan = build_plan(build_config(model_directory, sft={"max_steps": 6}, max_tokens=15))
    assert [len(example.sample.boxes) for example in plan.build_stage_examples("sft")] == [2] * 12
