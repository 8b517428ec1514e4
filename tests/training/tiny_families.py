"""Models of several families with random weights and a byte-level tokenizer."""

import tiny_model
import torch
import transformers
from training.runs import SOURCE
from training.scenes import IMAGE_SIZE

from object_detection_vl.trainers.example_dataset import ExampleDataset

LAYER_COUNT = 2
TEXT_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": LAYER_COUNT,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.2,
}
VISION_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": IMAGE_SIZE,
    "patch_size": 16,
}
QWEN_VISION_CONFIG = tiny_model.VISION_CONFIG | {"out_hidden_size": TEXT_CONFIG["hidden_size"]}
QWEN_ROPE = {"rope_theta": 1000.0, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
IMAGE_TOKEN_COUNT = 4
SQUARE = {"height": IMAGE_SIZE, "width": IMAGE_SIZE}


def train_tokenizer():
    return tiny_model.train_byte_level_tokenizer(ExampleDataset.open(SOURCE, 2, image_size=IMAGE_SIZE))


def wrap_tokenizer(**named_tokens):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=train_tokenizer(),
        bos_token="<bos>",
        eos_token="<end>",
        pad_token="<pad>",
        model_specific_special_tokens=named_tokens,
    )


def build_chat_template(image_placeholder):
    return (
        "<bos>{% for message in messages %}{{ message.role }}: "
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        "{% if part.type == 'text' %}{{ part.text }}{% else %}" + image_placeholder + "{% endif %}"
        "{% endfor %}{% endif %}<end>{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
    )


def build_text_config(tokenizer, **options):
    token_ids = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    return TEXT_CONFIG | token_ids | {"vocab_size": len(tokenizer)} | options


def create_qwen3_vl():
    processor = tiny_model.create_qwen_processor(train_tokenizer(), QWEN_VISION_CONFIG, IMAGE_SIZE)
    text = TEXT_CONFIG | {"rope_parameters": QWEN_ROPE}
    return processor, tiny_model.create_qwen_config(processor.tokenizer, text, QWEN_VISION_CONFIG)


def create_qwen3_5():
    processor = tiny_model.create_qwen_processor(train_tokenizer(), QWEN_VISION_CONFIG, IMAGE_SIZE)
    text = TEXT_CONFIG | {
        "rope_parameters": QWEN_ROPE | {"partial_rotary_factor": 1.0},
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    }
    vision = {name: value for name, value in QWEN_VISION_CONFIG.items() if name != "deepstack_visual_indexes"}
    return processor, tiny_model.create_qwen_config(processor.tokenizer, text, vision, transformers.Qwen3_5Config)


def create_smolvlm():
    """SmolVLM-256M-Instruct has the Idefics3 architecture."""
    size = {"longest_edge": IMAGE_SIZE}
    image_processor = transformers.Idefics3ImageProcessor(size=size, max_image_size=size, do_image_splitting=False)
    tokenizer = wrap_tokenizer(global_image_token="<global-img>")
    template = build_chat_template("<image>")
    processor = transformers.Idefics3Processor(image_processor, tokenizer, IMAGE_TOKEN_COUNT, template)
    return processor, transformers.Idefics3Config(
        text_config=build_text_config(tokenizer, model_type="llama"),
        vision_config=VISION_CONFIG,
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )


def create_internvl():
    tokenizer = wrap_tokenizer(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<IMG_CONTEXT>", video_token="<video>"
    )
    processor = transformers.InternVLProcessor(
        transformers.GotOcr2ImageProcessor(size=SQUARE, max_patches=1),
        tokenizer,
        transformers.InternVLVideoProcessor(size=SQUARE),
        IMAGE_TOKEN_COUNT,
        build_chat_template("<IMG_CONTEXT>"),
    )
    return processor, transformers.InternVLConfig(
        text_config=build_text_config(tokenizer, model_type="qwen2"),
        vision_config=VISION_CONFIG,
        image_token_id=processor.image_token_id,
        image_seq_length=IMAGE_TOKEN_COUNT,
    )


def create_gemma3():
    tokenizer = wrap_tokenizer(boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image>")
    image_processor = transformers.Gemma3ImageProcessor(size=SQUARE)
    template = build_chat_template("<start_of_image>")
    processor = transformers.Gemma3Processor(image_processor, tokenizer, template, IMAGE_TOKEN_COUNT)
    # The window is shorter than a prompt, so that sharing must handle a truncated cache.
    text = build_text_config(tokenizer, layer_types=["sliding_attention", "full_attention"], sliding_window=24)
    return processor, transformers.Gemma3Config(
        text_config=text,
        vision_config=VISION_CONFIG,
        mm_tokens_per_image=IMAGE_TOKEN_COUNT,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )


FAMILIES = {
    "qwen3_vl": create_qwen3_vl,
    "qwen3_5": create_qwen3_5,
    "smolvlm": create_smolvlm,
    "internvl": create_internvl,
    "gemma3": create_gemma3,
}


def write_family_model(family, directory):
    torch.manual_seed(0)
    processor, config = FAMILIES[family]()
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, parameter in model.named_parameters():
        if "mm_input_projection" in name:  # Gemma initializes it to zero, which would hide the image.
            torch.nn.init.normal_(parameter, std=0.2)
    tiny_model.save_model(model, processor, directory)
    return directory
