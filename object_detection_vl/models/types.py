"""The types of what transformers and PEFT load."""

from typing import Any, Protocol

from peft import PeftModel
from transformers import BatchFeature, PreTrainedModel, TokenizersBackend

type Model = PreTrainedModel | PeftModel
type Tokenizer = TokenizersBackend


class Processor(Protocol):
    """The members of a vision-language processor that transformers sets at run time, and this package uses."""

    tokenizer: Tokenizer
    image_processor: Any
    chat_template: str

    def __call__(self, *, text: list[str], images: list[list[Any]], **options: Any) -> BatchFeature:
        """Return the model inputs."""

    def apply_chat_template(self, conversation: list[dict[str, Any]], **options: Any) -> str:
        """Return the text of `conversation`."""

    def save_pretrained(self, save_directory: Any) -> object:
        """Write the processor's files."""
