"""Load a transformers model and generate replies with it. With `finetuning`, the only importer of torch."""
