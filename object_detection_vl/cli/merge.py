"""`odvl merge`."""

from pathlib import Path
from typing import Literal

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import Output


def merge_model(run: Path, *, output: Output, dtype: Literal["float32", "float16", "bfloat16"] = "float32") -> None:
    """Merge a trained adapter into its base model, as a standalone model for transformers and vLLM.

    Args:
        run: The output directory of `odvl train`, or its model directory.
        output: A new directory.
        dtype: The type of the saved weights. The 16-bit types halve the size, and round away small updates.
    """
    from object_detection_vl.models.availability import check_train_extra

    check_train_extra("odvl merge")
    from object_detection_vl.finetuning.merge import merge_adapter

    merge_adapter(run, output, dtype)
    print_lines(f"Model: {output}")
