"""`--sft.push-to-hub`: upload the finished model's directory, with its settings and its own model card."""

import logging
from pathlib import Path

from huggingface_hub import create_repo, upload_folder
from pydantic import TypeAdapter

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.plan import RunPlan

logger = logging.getLogger(__name__)


def prepare_upload(plan: RunPlan) -> str | None:
    """Create the repository that a stage's settings request, so that a missing login fails now. Return its ID."""
    for stage in reversed(plan.config.stages):
        if TypeAdapter(bool).validate_python(getattr(getattr(plan.config, stage), "push_to_hub", False)):
            arguments = plan.get_arguments(stage)
            name = arguments.hub_model_id or plan.output_directory.resolve().name
            try:
                return create_repo(name, private=arguments.hub_private_repo, exist_ok=True).repo_id
            except (OSError, ValueError) as error:
                raise InputError(f"--{stage}.push-to-hub cannot create {name}. Try `hf auth login`: {error}") from None
    return None


def upload_model(model_directory: Path, repository: str) -> None:
    """Upload every file that `Detector` reads."""
    upload_folder(repo_id=repository, folder_path=model_directory, ignore_patterns=["training_args.bin"])
    logger.info(f"Uploaded the model as {repository}.")
