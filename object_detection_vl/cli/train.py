"""`odvl train`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.report import create_report

if TYPE_CHECKING:
    from object_detection_vl.finetuning.config import TrainConfig


def train_model(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Fine-tune a model on labelled images, supervised or with GRPO. The same command resumes a stopped run."""
    from object_detection_vl.finetuning.config import TrainConfig

    run_training_command(TrainConfig, arguments, "odvl train")


def run_training_command(config_class: "type[TrainConfig]", arguments: Sequence[str], program_name: str) -> None:
    """Parse `arguments` (flags and `@ file.toml`) as `config_class`, train, and write the run's report."""
    from pydantic_config import cli

    from object_detection_vl.models.availability import check_train_extra

    config = cli(config_class, args=list(arguments), prog=program_name, description=train_model.__doc__)
    config.check_stage_settings(argument[2:] for argument in arguments if argument.startswith("--"))
    check_train_extra(program_name)
    from object_detection_vl.finetuning.runner import train

    result = train(config)
    if os.environ.get("RANK", "0") == "0":
        create_report([result.output_directory], output=result.output_directory / "report.html", overwrite=True)
        print_lines(f"Model: {result.model_directory}")
