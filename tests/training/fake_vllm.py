"""A substitute for `vllm.LLM`, so that TRL's own colocate code runs without vLLM."""

from types import SimpleNamespace

import torch

from object_detection_vl.models.loading import load_model, load_processor


class FakeEngine:
    """Samples from its own copy of the model. Like vLLM, it expands every image token that it receives."""

    logprob_offset = 0.0
    extra_image_tokens = 0

    def __init__(self, model, **_):
        self.processor = load_processor(model)
        self.model = load_model(model, "float32", torch.device("cpu"))
        self.requests = []
        model_runner = SimpleNamespace(reload_weights=self.reload_weights)
        self.llm_engine = SimpleNamespace(
            model_executor=SimpleNamespace(driver_worker=SimpleNamespace(model_runner=model_runner)),
            reset_encoder_cache=lambda: None,
        )

    def reset_prefix_cache(self):
        pass

    def reload_weights(self, weights_iterator, **_):
        self.model.load_state_dict(dict(weights_iterator))

    def generate(self, prompts, sampling_params, **_):
        self.requests.append((prompts, sampling_params))
        return [self._sample_reply(prompt, sampling_params) for prompt in prompts]

    def _sample_reply(self, prompt, parameters):
        image_token_id = self.processor.image_token_id
        inputs = self.processor.image_processor(prompt["multi_modal_data"]["image"], return_tensors="pt")
        image_token_count = int(inputs["image_grid_thw"].prod()) // self.processor.image_processor.merge_size**2
        prompt_ids = []
        for token in prompt["prompt_token_ids"]:
            prompt_ids += [token] * (image_token_count if token == image_token_id else 1)
        input_ids = torch.tensor([prompt_ids])
        output = self.model.generate(
            input_ids=input_ids,
            attention_mask=torch.ones_like(input_ids),
            mm_token_type_ids=(input_ids == image_token_id).long(),
            **inputs,
            **({"do_sample": True, "top_k": 0} if parameters.temperature else {"do_sample": False}),
            max_new_tokens=parameters.max_tokens,
            eos_token_id=parameters.stop_token_ids,
            output_logits=True,
            return_dict_in_generate=True,
        )
        token_ids = output.sequences[0, len(prompt_ids) :].tolist()
        logprobs = [
            {token: SimpleNamespace(rank=1, logprob=logits[0].log_softmax(0)[token].item() + self.logprob_offset)}
            for token, logits in zip(token_ids, output.logits)
        ]
        completion = SimpleNamespace(token_ids=token_ids, logprobs=logprobs)
        reported_prompt_ids = prompt_ids + [image_token_id] * self.extra_image_tokens
        return SimpleNamespace(prompt_token_ids=reported_prompt_ids, outputs=[completion])
