"""`odvl train`."""

import os
from typing import Annotated

from cyclopts import Parameter

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.report import create_report


def train_model(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Fine-tune a model on labelled images, supervised or with GRPO. The same command resumes a stopped run."""
    from pydantic_config import cli

    from object_detection_vl.finetuning.config import TrainConfig
    from object_detection_vl.models.availability import check_train_extra

    config = cli(TrainConfig, args=list(arguments), prog="odvl train", description=train_model.__doc__)
    config.check_stage_settings(argument[2:] for argument in arguments if argument.startswith("--"))
    check_train_extra("odvl train")
    from object_detection_vl.finetuning.run_directory import REPORT_FILE
    from object_detection_vl.finetuning.runner import train

    result = train(config)
    if os.environ.get("RANK", "0") == "0":
        create_report([result.output_directory], output=result.output_directory / REPORT_FILE, overwrite=True)
        print_lines(f"Model: {result.model_directory}")
