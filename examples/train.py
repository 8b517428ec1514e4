"""The article's GRPO recipe, with vLLM on a GPU: python examples/train.py [@ config.toml] [--flag value]."""

import sys
from pathlib import Path

from object_detection_vl.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["train", "@", str(Path(__file__).with_name("article.toml"))]
    main()
