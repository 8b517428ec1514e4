"""Render prompts with a model's chat template, and decode tokens with their character spans."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from PIL import Image
from tokenizers.decoders import DecodeStream
from transformers import BatchFeature, ProcessorMixin

from object_detection_vl.dialects.prompt import Message
from object_detection_vl.dialects.reasoning import REASONING_DELIMITERS
from object_detection_vl.dialects.scan_result import Span
from object_detection_vl.models.backend import Reply
from object_detection_vl.models.types import Processor


@dataclass
class ChatCodec:
    """Converts between prompts, tokens and replies, identically for training, evaluation and inference.

    Attributes:
        processor: The model's transformers processor.
        template_kwargs: Arguments of the chat template, such as `enable_thinking`.
    """

    processor: Processor
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    _has_digit: dict[int, bool] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if "enable_thinking" not in str(self.processor.chat_template):  # transformers warns about unused arguments.
            self.template_kwargs = {
                key: value for key, value in self.template_kwargs.items() if key != "enable_thinking"
            }

    @cached_property
    def may_reason(self) -> bool:
        """Whether the chat template makes the model reason before it answers."""
        return self.template_kwargs.get("enable_thinking") is True or bool(self.answer_prefix)

    @cached_property
    def answer_prefix(self) -> str:
        """The text that closes the reasoning block in which the chat template leaves the model, if it does."""
        prompt = self.render_prompt([{"role": "user", "content": [{"type": "text", "text": ""}]}]).rstrip()
        return next((f"\n{closing}\n\n" for opening, closing in REASONING_DELIMITERS if prompt.endswith(opening)), "")

    @cached_property
    def end_of_turn_id(self) -> int:
        """The token that ends an assistant message."""
        from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

        token_id = get_chat_template_end_of_turn_token_id(cast(ProcessorMixin, self.processor))
        return self.processor.tokenizer.eos_token_id if token_id is None else token_id

    @cached_property
    def stop_token_ids(self) -> list[int]:
        """The tokens that end a reply."""
        return sorted({self.end_of_turn_id, self.processor.tokenizer.eos_token_id})

    def has_digit(self, token_id: int) -> bool:
        """Return whether the text of a token contains a digit."""
        if token_id not in self._has_digit:
            self._has_digit[token_id] = any(map(str.isdigit, self.processor.tokenizer.decode([token_id])))
        return self._has_digit[token_id]

    def render_prompt(self, messages: list[Message]) -> str:
        """Return the text that precedes the model's reply, with one placeholder for the image."""
        return self.processor.apply_chat_template(messages, add_generation_prompt=True, **self.template_kwargs)

    def needs_special_tokens(self, rendered_prompt: str) -> bool:
        """Return whether the tokenizer must add its first token, which some chat templates write themselves."""
        bos_token = self.processor.tokenizer.bos_token
        return not (bos_token and rendered_prompt.startswith(bos_token))

    def encode_prompts(self, conversations: Sequence[list[Message]], images: Sequence[Image.Image]) -> BatchFeature:
        """Return the model inputs, padded on the left, for conversations that have one image each."""
        texts = [self.render_prompt(messages) for messages in conversations]
        return self.processor(
            text=texts,
            images=[[image] for image in images],
            add_special_tokens=self.needs_special_tokens(texts[0]),
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )

    def encode_answer(self, answer: str) -> list[int]:
        """Return the tokens of a whole reply that gives `answer` without reasoning."""
        token_ids = self.processor.tokenizer(self.answer_prefix + answer, add_special_tokens=False)["input_ids"]
        return [*token_ids, self.end_of_turn_id]

    def decode_reply(self, token_ids: Sequence[int]) -> Reply:
        """Decode a completion up to its stop token, with the characters of each token before that.

        Special tokens are kept, because some dialects write boxes and reasoning delimiters with them. The tokens of
        a multi-byte character all get that character's span.
        """
        tokenizer = self.processor.tokenizer
        end_ids = {*self.stop_token_ids, tokenizer.pad_token_id}
        length = next((index for index, token in enumerate(token_ids) if token in end_ids), len(token_ids))
        backend = tokenizer.backend_tokenizer
        stream = DecodeStream(skip_special_tokens=False)
        pieces = []
        spans: list[Span] = []
        offset = 0
        for index in range(length):
            if piece := stream.step(backend, token_ids[index]):
                spans += [(offset, offset + len(piece))] * (index + 1 - len(spans))
                pieces.append(piece)
                offset += len(piece)
        spans += [(offset, offset)] * (length - len(spans))
        return Reply("".join(pieces), truncated=length == len(token_ids), token_spans=spans)
