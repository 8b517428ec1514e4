"""Drafts, shared prompts and finished rows change no reply."""

import pytest
import torch
from training.runs import SOURCE
from training.scenes import IMAGE_SIZE
from training.tiny_families import FAMILIES, write_family_model

from object_detection_vl.models import drafting
from object_detection_vl.models.drafting import DraftPlanner, TokenHistory
from object_detection_vl.models.loading import load_model
from object_detection_vl.models.local import LocalBackend
from object_detection_vl.models.packed_linear import pack_linear_layers
from object_detection_vl.trainers.example_dataset import ExampleDataset

MAX_TOKENS = 24


def open_backend(path):
    return LocalBackend.load(str(path), None, None, None, {})


def build_prompts():
    """The prompts differ in length, so that a batch is padded."""
    labels = ("window", "window window window", "window window")
    return [
        ExampleDataset.open(SOURCE, 3, image_size=IMAGE_SIZE, label=label)[i].prompt for i, label in enumerate(labels)
    ]


def generate_reference(path, backend, prompt):
    model = load_model(str(path), "float32", backend.model.device)
    inputs = backend.codec.encode_prompts([prompt.to_template_messages()], [prompt.image]).to(backend.model.device)
    options = {"max_new_tokens": MAX_TOKENS, "eos_token_id": backend.codec.stop_token_ids, "do_sample": False}
    output = model.generate(**inputs, **options, output_logits=True, return_dict_in_generate=True)
    token_ids = output.sequences[0, inputs["input_ids"].size(1) :].tolist()
    logprobs = [logits[0].log_softmax(0)[token_id].item() for logits, token_id in zip(output.logits, token_ids)]
    reply = backend.codec.decode_reply(token_ids)
    return reply.text, logprobs[: len(reply.token_spans)]


@pytest.mark.parametrize("family", [*FAMILIES, "pretrained"])
def test_greedy_replies_and_log_probabilities_equal_generate(family, model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(DraftPlanner, "choose_length", lambda self, contexts: min(5, max(map(len, contexts))))
    path = model_directory if family == "pretrained" else write_family_model(family, tmp_path)
    backend = open_backend(path)
    prompts = build_prompts()
    expected = [generate_reference(path, backend, prompt) for prompt in prompts]
    for _ in range(2):  # The second time, an earlier reply is the draft.
        for reply, (text, logprobs) in zip(backend.generate_replies(prompts, MAX_TOKENS), expected, strict=True):
            assert reply.text == text
            assert reply.logprobs == pytest.approx(logprobs, abs=1e-3)


def test_drafts_change_no_sampled_reply(model_directory, monkeypatch):
    replies = []
    for length in (0, 8):
        monkeypatch.setattr(DraftPlanner, "choose_length", lambda self, contexts, length=length: length)
        backend = open_backend(model_directory)
        replies.append([reply.text for _ in range(2) for reply in backend.generate_replies(build_prompts(), 40, 4)])
    assert replies[0] == replies[1]
    assert len(set(replies[0])) > 12


def test_right_draft_saves_passes(model_directory, monkeypatch):
    monkeypatch.setattr(DraftPlanner, "choose_length", lambda self, contexts: 8)
    backend = open_backend(model_directory)
    list(backend.generate_replies(build_prompts()[:1], 40))
    passes = []
    backend.model.register_forward_hook(lambda *_: passes.append(1))
    (reply,) = backend.generate_replies(build_prompts()[:1], 40)
    assert len(passes) < reply.token_count / 2


def test_sampled_tokens_follow_the_model_s_distribution(model_directory):
    backend = open_backend(model_directory)
    prompt = build_prompts()[0]
    first_tokens = [reply.text.rpartition("[")[2] for reply in backend.generate_replies([prompt], 2, 2000)]
    inputs = backend.codec.encode_prompts([prompt.to_template_messages()], [prompt.image]).to(backend.model.device)
    output = backend.model.generate(
        **inputs, max_new_tokens=2, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    probability, token_id = torch.softmax(output.logits[1][0] / 0.7, 0).max(0)
    assert first_tokens.count(backend.codec.processor.decode(token_id)) / 2000 == pytest.approx(
        probability.item(), abs=0.04
    )


def test_only_a_box_that_repeats_exactly_is_a_loop():
    history = TokenHistory(lambda token_id: token_id < 10)
    for index in range(40):
        history.extend([20, index % 10, index // 10, 21, 5, 22])
        assert not history.is_looping()
    history.extend([20, 1, 2, 21, 5, 22] * 10)
    assert history.is_looping()
    assert history.propose_draft()[0][:3] == [20, 1, 2]


@pytest.mark.parametrize(("token_cost", "expected_range"), [(0.0, (8, 15)), (1.5, (0, 0))])
def test_draft_length_follows_the_measured_cost(token_cost, expected_range):
    planner = DraftPlanner()
    contexts = [["x"] * drafting.DRAFT_LENGTHS[-1]]
    for _ in range(12):
        length = planner.choose_length(contexts)
        planner.record_pass(1, length, 1 + token_cost * length)
    assert expected_range[0] <= length <= expected_range[1]


@pytest.mark.parametrize("has_bias", [True, False])
def test_packed_layer_keeps_its_output_and_its_weight(has_bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(70, 33, bias=has_bias).requires_grad_(requires_grad=False)
    pack_linear_layers(model := torch.nn.Sequential(layer))
    assert model[0] is not layer
    assert torch.equal(model[0].weight, layer.weight)
    for inputs in (torch.randn(70), torch.randn(0, 70), torch.randn(3, 5, 70), torch.randn(70, 4).T):
        torch.testing.assert_close(model(inputs), layer(inputs))


@pytest.mark.parametrize("family", ["pretrained", "smolvlm"])
def test_recorded_attention_equals_that_of_an_eager_pass(family, model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(DraftPlanner, "choose_length", lambda self, contexts: min(5, max(map(len, contexts))))
    path = model_directory if family == "pretrained" else write_family_model(family, tmp_path)
    backend = open_backend(path)
    backend.records_attention = True
    prompts = build_prompts()
    reply = next(backend.generate_replies(prompts, MAX_TOKENS))
    model = load_model(str(path), "float32", backend.model.device)
    model.set_attn_implementation("eager")
    inputs = backend.codec.encode_prompts([prompts[0].to_template_messages()], [prompts[0].image]).to(model.device)
    options = {"max_new_tokens": reply.token_count, "do_sample": False, "eos_token_id": backend.codec.stop_token_ids}
    steps = model.generate(**inputs, **options, output_attentions=True, return_dict_in_generate=True).attentions[1:]
    is_image = inputs["input_ids"][0] == model.config.image_token_id
    expected = torch.stack([torch.stack(layers).mean((0, 2))[0, 0, : len(is_image)][is_image] for layers in steps])
    torch.testing.assert_close(torch.tensor(reply.attention).flatten(1), expected.cpu(), atol=1e-4, rtol=1e-3)
