"""`odvl merge`."""

import shlex
from typing import Literal

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import Output


def merge_model(run: str, *, output: Output, dtype: Literal["float32", "float16", "bfloat16"] = "float32") -> None:
    """Merge a trained adapter into its base model, as a standalone model for transformers and vLLM.

    Args:
        run: The output directory of `odvl train`, its model directory, or a Hub ID.
        output: A new directory.
        dtype: The type of the saved weights. The 16-bit types halve the size, and may change a reply.
    """
    from object_detection_vl.models.availability import check_train_extra

    check_train_extra("odvl merge")
    from object_detection_vl.finetuning.merge import merge_adapter

    context_length = merge_adapter(run, output, dtype)
    directory = shlex.quote(str(output))
    print_lines(
        f"Model: {output}", f"To serve it: vllm serve {directory} --dtype {dtype} --max-model-len {context_length}"
    )
