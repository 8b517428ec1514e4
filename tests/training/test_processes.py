"""Killed runs, data workers and distributed runs."""

import signal
from pathlib import Path

import pytest
import torch
from training.gradients import compute_gradient, compute_relative_error
from training.processes import ProcessKiller, read_answer_log, run_processes, save_gradient, train_with_answer_log
from training.runs import build_config, read_curve

from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.finetuning.data import open_run_data
from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer
from object_detection_vl.finetuning.runner import train

STAGE = {"max_steps": 4, "save_steps": 2}


def list_answers(config):
    """Return the ground-truth answers in the order in which a run must use them."""
    answers = [example.key.format_answer() for example in open_run_data(config, seed=42).training]
    assert len(set(answers)) == len(answers)
    return answers


def repeat_each(answers, count):
    return [answer for answer in answers for _ in range(count)]


@pytest.mark.parametrize(
    ("stage", "step_count", "completed_count", "resumed_index"),
    [("sft", 3, 3, 2), ("grpo", 0, 4, 4), ("grpo", 3, 7, 6)],
    ids=["in_sft", "between_stages", "in_grpo"],
)
def test_killed_run_resumes_without_losing_or_repeating_samples(
    model_directory, stage, step_count, completed_count, resumed_index
):
    with_worker = STAGE | {"dataloader_num_workers": 1, "dataloader_multiprocessing_context": "fork"}
    config = build_config(model_directory, sft=with_worker, grpo=with_worker)
    assert run_processes(train_with_answer_log, config, [ProcessKiller(stage, step_count)]) == [-signal.SIGKILL]
    Path("run/checkpoint-3").mkdir()  # A kill during a save leaves an incomplete checkpoint.
    assert run_processes(train_with_answer_log, build_config(model_directory, sft=STAGE, grpo=STAGE)) == [0]

    answers = list_answers(config)
    steps = [("sft", step, answers[2 * step : 2 * step + 2]) for step in range(4)]
    steps += [("grpo", step, repeat_each(answers[8 + 2 * step : 10 + 2 * step], 3)) for step in range(4)]
    assert read_answer_log() == steps[:completed_count] + steps[resumed_index:]
    assert [[row["step"] for row in read_curve(name)] for name in ("supervised", "GRPO")] == [[1, 2, 3, 4]] * 2


def test_two_processes_train_on_distinct_samples_and_evaluate_each_once(model_directory):
    # A step has 12 rollouts in groups of 4, so the second group spans both processes.
    settings = {"device": "cpu", "eval_samples": 3, "validation_samples": 2}
    config = build_config(model_directory, grpo={"num_generations": 4}, **settings)
    assert run_processes(train_with_answer_log, config, process_count=2) == [0, 0]
    used = [answer for rows in zip(read_answer_log(0), read_answer_log(1)) for row in rows for answer in row[2]]
    answers = list_answers(config)
    assert used == answers[:8] + repeat_each(answers[8:14], 4)
    assert [len(run.rollouts) for run in read_runs(Path("run"))[0]] == [3, 3, 3]


def test_gradient_of_two_processes_equals_that_of_one(model_directory):
    assert run_processes(save_gradient, model_directory, process_count=2) == [0, 0]
    expected, _ = compute_gradient(DetectionGRPOTrainer, model_directory)
    for rank in range(2):
        assert compute_relative_error(torch.load(f"gradient-{rank}.pt"), expected) < 1e-4


def test_photographs_reach_the_trainer_from_a_worker_that_was_not_forked(model_directory, monkeypatch):
    monkeypatch.setattr("object_detection_vl.finetuning.answers.MEASURED_SAMPLE_COUNT", 2)
    sft = {"max_steps": 1, "dataloader_num_workers": 1, "dataloader_multiprocessing_context": "forkserver"}
    train(build_config(model_directory, sft=sft, method="sft", source="facades", style="photo", difficulty="easy"))
    assert [row["step"] for row in read_curve("supervised")] == [1]
