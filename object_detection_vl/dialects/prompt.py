"""Build what a model receives. Evaluation, training, checking and inference all call `build_prompt`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import Formatter
from typing import Any

from PIL import Image

from object_detection_vl.config import DEFAULT_DIALECT, PromptConfig
from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.images import EncodedImage, encode_image, read_image, resize_image
from object_detection_vl.core.labels import normalize_label, select_categories
from object_detection_vl.core.sample import Sample
from object_detection_vl.dialects.base import Dialect
from object_detection_vl.errors import InputError
from object_detection_vl.registries import DIALECTS

Message = dict[str, Any]

_ANY_CATEGORY = "object"
_CAPTION_INSTRUCTION = "Label each one with a short description of it. "


@dataclass(frozen=True)
class Prompt:
    """The image, of `image_size` pixels, and the text that a model receives."""

    encoded_image: EncodedImage
    image_size: ImageSize
    text: str
    dialect: Dialect
    system_prompt: str | None = None

    @cached_property
    def image_url(self) -> str:
        """The image as a `data:` URL."""
        return self.encoded_image.to_data_url()

    @cached_property
    def image(self) -> Image.Image:
        """The pixels that an endpoint decodes from `image_url`."""
        return read_image(self.encoded_image.data, "prompt image")

    def to_api_messages(self) -> list[Message]:
        """Return the messages of a chat completions request."""
        image_part = {"type": "image_url", "image_url": {"url": self.image_url}}
        return self._build_messages([image_part, _build_text_part(self.text)], self.system_prompt)

    def to_template_messages(self) -> list[Message]:
        """Return the messages for a transformers chat template, with a placeholder for the image."""
        system_content = [_build_text_part(self.system_prompt)] if self.system_prompt else None
        return self._build_messages([{"type": "image"}, _build_text_part(self.text)], system_content)

    def to_tagged_messages(self) -> list[Message]:
        """Return the messages with string content and an `<image>` tag, as verl and ms-swift read them."""
        return self._build_messages(f"<image>{self.text}", self.system_prompt)

    @staticmethod
    def _build_messages(user_content: Any, system_content: Any) -> list[Message]:
        system_messages = [{"role": "system", "content": system_content}] if system_content else []
        return [*system_messages, {"role": "user", "content": user_content}]


def build_prompt(sample: Sample, config: PromptConfig) -> Prompt:
    """Resize and encode the image of `sample`, and write its request. The ground truth is not read."""
    dialect = DIALECTS[config.dialect or DEFAULT_DIALECT]
    image_size = dialect.compute_input_size(sample.image.size, config.image_size)
    encoded_image = encode_image(resize_image(sample.image, image_size))
    text = _format_text(sample, config, dialect, image_size)
    return Prompt(encoded_image, image_size, text, dialect, config.system_prompt)


def check_descriptions(config: PromptConfig, categories: Sequence[str]) -> None:
    """Raise `InputError` if `config.descriptions` has a name that is not in the non-empty `categories`."""
    if config.descriptions and categories:
        try:
            select_categories(list(config.descriptions), categories)
        except InputError as error:
            raise InputError(f"descriptions: {error}") from None


def _format_text(sample: Sample, config: PromptConfig, dialect: Dialect, image_size: ImageSize) -> str:
    width, height = image_size
    categories = sample.categories or (_ANY_CATEGORY,)
    names = dialect.category_separator.join(categories)
    descriptions = _format_descriptions(sample.categories, config.descriptions or {})
    if sample.query:
        example_label = "name"  # A category of the ground truth would reveal part of the answer.
    elif sample.has_captions:
        example_label = "description"
    else:
        example_label = categories[0]
    answer_format = dialect.answer_format.format(
        label=json.dumps(example_label, ensure_ascii=False), width=width, height=height
    )
    if sample.has_captions and answer_format:
        answer_format = _CAPTION_INSTRUCTION + answer_format
    if config.prompt_template is None:
        request = (
            dialect.query_request.format(query=sample.query) if sample.query else dialect.request.format(names=names)
        )
        return request + (f"{descriptions} " if descriptions else "") + answer_format

    placeholders = {name for _, name, _, _ in Formatter().parse(config.prompt_template)}
    if sample.query and "query" not in placeholders:
        raise InputError(f"prompt_template has no {{query}}, so it would drop the query {sample.query!r}. Add it.")
    if descriptions and "descriptions" not in placeholders:
        raise InputError("descriptions is set, but prompt_template has no {descriptions}. Add it.")
    return config.prompt_template.format(
        categories=names,
        descriptions=descriptions,
        query=sample.query or names,
        answer_format=answer_format,
        width=width,
        height=height,
    )


def _format_descriptions(categories: Sequence[str], descriptions: Mapping[str, str]) -> str:
    texts = {normalize_label(name): text.strip().removesuffix(".") for name, text in descriptions.items()}
    described = [name for name in categories if normalize_label(name) in texts]
    return " ".join(f'"{name}": {texts[normalize_label(name)]}.' for name in described)


def _build_text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
