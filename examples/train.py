"""The article's GRPO recipe, with vLLM on a GPU: python examples/train.py [@ config.toml] [--flag value]."""

import sys

from object_detection_vl.cli.output import run_entry_point
from object_detection_vl.cli.train import run_training_command
from object_detection_vl.finetuning.config import ArticleConfig

if __name__ == "__main__":
    run_entry_point("train.py", lambda: run_training_command(ArticleConfig, sys.argv[1:], "train.py"))
