"""Run training in child processes, which fork from one server so that torch is imported only once."""

import json
import multiprocessing
import os
import signal
import socket
from pathlib import Path

import torch
from training.gradients import compute_gradient
from transformers import TrainerCallback

from object_detection_vl.finetuning import runner
from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer
from object_detection_vl.finetuning.sft_trainer import IGNORED_LABEL, DetectionSFTTrainer
from object_detection_vl.scoring import AnswerKey

TIMEOUT_SECONDS = 300
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([runner.__name__, "transformers.models.qwen3_vl.modeling_qwen3_vl"])


def run_processes(function, *arguments, process_count=1):
    """Return the exit code of each of `process_count` processes, which form one distributed group if several."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    processes = [
        _CONTEXT.Process(target=_run_rank, args=(rank, process_count, port, function, arguments))
        for rank in range(process_count)
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(TIMEOUT_SECONDS / process_count)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def _run_rank(rank, process_count, port, function, arguments):
    torch.set_num_threads(1)
    if process_count > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        os.environ.update(WORLD_SIZE=str(process_count), LOCAL_WORLD_SIZE=str(process_count), OMP_NUM_THREADS="1")
    function(*arguments)


class ProcessKiller(TrainerCallback):
    """Sends SIGKILL when `stage` has completed `step_count` steps and the next one begins."""

    def __init__(self, stage, step_count):
        self.position = (stage, step_count)

    def on_step_begin(self, args, state, control, **_):
        stage = "grpo" if hasattr(args, "num_generations") else "sft"
        if (stage, state.global_step) == self.position:
            os.kill(os.getpid(), signal.SIGKILL)


def train_with_answer_log(config, callbacks=()):
    """Train, and append the stage, the step and the ground-truth answers of each batch to a file for this rank."""
    file = Path(f"answers-{os.environ.get('RANK', '0')}.jsonl")
    run_sft_step = DetectionSFTTrainer.training_step
    calculate_rewards = DetectionGRPOTrainer._calculate_rewards

    def append_answers(stage, trainer, answers):
        with file.open("a") as stream:
            stream.write(json.dumps([stage, trainer.state.global_step, answers]) + "\n")

    def log_sft_step(self, model, inputs, *arguments):
        rows = [labels[labels != IGNORED_LABEL][:-1] for labels in inputs["labels"]]
        append_answers("sft", self, self.processing_class.batch_decode(rows))
        return run_sft_step(self, model, inputs, *arguments)

    def log_rewards(self, inputs, *arguments):
        append_answers("grpo", self, [AnswerKey.from_json(row["answer_key"]).format_answer() for row in inputs])
        return calculate_rewards(self, inputs, *arguments)

    DetectionSFTTrainer.training_step = log_sft_step
    DetectionGRPOTrainer._calculate_rewards = log_rewards
    runner.train(config, callbacks)


def read_answer_log(rank=0):
    return [tuple(json.loads(line)) for line in Path(f"answers-{rank}.jsonl").read_text().splitlines()]


def save_gradient(model_directory):
    gradient, trainer = compute_gradient(DetectionGRPOTrainer, model_directory)
    torch.save(gradient, f"gradient-{trainer.accelerator.process_index}.pt")
