"""TRL's `GRPOTrainer` with shared prompts and box advantages. Every override of a private TRL method is here.

tests/training/test_trl_contract.py fails if TRL changes a method that these overrides depend on.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import batched
from typing import Any

import torch
from accelerate.utils import gather_object
from peft import PeftModel
from transformers import set_seed
from trl import GRPOTrainer
from trl.generation import vllm_generation

from object_detection_vl.dialects import Prompt
from object_detection_vl.finetuning import micro_batches, shared_prompt
from object_detection_vl.finetuning.config import GrpoOptions
from object_detection_vl.finetuning.data_workers import ParentBoundWorkers
from object_detection_vl.finetuning.micro_batches import Batch, group_rows, split_by_token_budget
from object_detection_vl.finetuning.shared_prompt import CACHED_TOKEN_COST, SharedPrompt
from object_detection_vl.finetuning.token_advantages import compute_token_advantages
from object_detection_vl.finetuning.token_limits import compute_loop_limit, compute_token_budget, count_answer_tokens
from object_detection_vl.finetuning.vllm_checks import LogprobMonitor, check_prompt_tokens, round_stochastically
from object_detection_vl.models.backend import Reply
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.memory import compute_generation_batch_size
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.trainers.trl import Reward
from object_detection_vl.utils.attributes import override_attributes

logger = logging.getLogger(__name__)

_LOGPROB_DIFFERENCE_METRIC = "sampling/sampling_logp_difference/mean"
_merge_lora = vllm_generation._merge_lora


class DetectionGRPOTrainer(ParentBoundWorkers, GRPOTrainer):
    """A `GRPOTrainer` for the rows of `trainers.trl.dataset`. The loss is TRL's.

    Each batch is split by prompt and by `token_budget`, so `per_device_train_batch_size` should hold a whole step.
    Of `options`, only the settings that TRL does not have are read.
    """

    # TRL declares these as unions, which its constructor narrows.
    model: Any
    processing_class: Any
    chat_template_kwargs: dict[str, Any]

    def __init__(
        self, *arguments: Any, options: GrpoOptions | None = None, token_budget: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*arguments, **kwargs)
        self.options = options or GrpoOptions()
        self.token_budget = token_budget
        self.codec = ChatCodec(self.processing_class, self.chat_template_kwargs)
        self.codec.stop_token_ids = self.eos_token_ids
        self.is_sharded = self.is_deepspeed_enabled or self.is_fsdp_enabled
        can_share = self.options.share_prompts and not (self.is_sharded or self.args.activation_checkpointing)
        self.shares_prompts: bool | None = None if can_share and not self.aux_loss_enabled else False
        self._active_prompt: SharedPrompt | None = None
        self._unexpanded_prompts: dict[tuple[int, ...], list[int]] = {}
        self._logprob_monitor = LogprobMonitor(self.options.max_logprob_difference)
        if self.use_vllm:
            self._patch_sampler()
            set_seed(self.args.seed + self.accelerator.process_index)  # vLLM seeded the process with its rank.

    def generate_replies(
        self, prompts: Iterable[Prompt], max_tokens: int | None, sample_count: int = 1
    ) -> Iterator[Reply]:
        """Implement `Backend` with vLLM and the current weights. Every process must call this."""
        assert sample_count == 1, "Validation is greedy."
        sampler = self.vllm_generation
        sampler.sync_weights()
        self._last_loaded_step = -1
        conversations = [_attach_image(prompt) for prompt in prompts]
        prompt_ids, images = self._tokenize_prompts(conversations)
        # An engine that returns sampling masks rejects temperature 0, and its one best candidate is equivalent.
        greedy = {"temperature": 1.0, "top_k": 1} if sampler.return_sampling_mask else {"temperature": 0.0}
        with override_attributes(sampler, max_completion_length=max_tokens, repetition_penalty=1.0, **greedy):
            completion_ids = sampler.generate(prompts=prompt_ids, images=images, num_generations=1)[1]
        sampler.sleep()
        return map(self.codec.decode_reply, completion_ids)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """Accumulate the gradient of one batch, in micro-batches that fit the token budget."""
        if self.is_sharded:
            return super().training_step(model, inputs, num_items_in_batch)
        start_time = time.perf_counter()
        model.train()
        batch = self._prepare_inputs(inputs)
        metrics = self._metrics["train"]
        earlier_count = len(metrics.get(_LOGPROB_DIFFERENCE_METRIC, ()))
        groups = group_rows(batch["prompt_ids"], batch["images"])
        with micro_batches.synchronize_once(self.model, self.accelerator):
            losses = [loss for rows in groups for loss in self._backpropagate_group(batch, rows)]
        if self.use_vllm and self.vllm_importance_sampling_correction:
            differences = torch.tensor(metrics[_LOGPROB_DIFFERENCE_METRIC][earlier_count:], device=self.model.device)
            self._logprob_monitor.check_difference(self.accelerator.reduce(differences.nanmean(), "mean").item())
        self._step += 1
        metrics["step_time"].append((time.perf_counter() - start_time) * self.current_gradient_accumulation_steps)
        return torch.stack(losses).sum()

    def compute_loss(self, model: Any, inputs: Batch, *arguments: Any, **kwargs: Any) -> torch.Tensor:
        """Return TRL's loss. TRL trims the padding of every per-token tensor except the advantages."""
        if inputs["advantages"].ndim == 2:
            inputs = inputs | {"advantages": inputs["advantages"][:, : inputs["completion_ids"].size(1)]}
        return super().compute_loss(model, inputs, *arguments, **kwargs)

    def _backpropagate_group(self, batch: Batch, rows: list[int]) -> list[torch.Tensor]:
        """Return the losses of the micro-batches of `rows`, which have the same prompt."""
        budget = self.token_budget or compute_token_budget(self.model)
        lengths = batch["completion_mask"].sum(dim=1).clamp(min=1).tolist()
        prompt_ids = batch["prompt_ids"][rows[0], batch["prompt_mask"][rows[0]].bool()]
        images = batch["images"][rows[0]]
        long_rows = [row for row in rows if len(prompt_ids) + lengths[row] > budget]
        short_rows = [row for row in rows if row not in long_rows]
        losses = []
        if long_rows:  # Checkpointing discards the cache, so these rows cannot share their prompt.
            with micro_batches.enable_activation_checkpointing(self.model):
                losses += [self._backpropagate_rows(batch, [row]) for row in long_rows]
        overhead = len(prompt_ids)
        if short_rows and self._can_share(prompt_ids, images, batch.get("sampling_mask")):
            self._active_prompt = self._run_prompt(self.model, prompt_ids, images)
            budget -= len(prompt_ids)
            overhead = round(CACHED_TOKEN_COST * len(prompt_ids))
        for selected_rows in split_by_token_budget(short_rows, lengths, budget, overhead):
            losses.append(self._backpropagate_rows(batch, selected_rows))
        if self._active_prompt:
            self._active_prompt.backward()
            self._active_prompt = None
        return losses

    def _backpropagate_rows(self, batch: Batch, rows: list[int]) -> torch.Tensor:
        inputs = micro_batches.select_micro_batch(batch, rows)
        loss = micro_batches.compute_loss_weight(self.loss_type, inputs, batch) * self.compute_loss(self.model, inputs)
        scaled_loss = self.accelerator.scaler.scale(loss) if self.accelerator.scaler else loss
        scaled_loss.backward()
        return loss.detach()

    def _run_prompt(self, model: Any, prompt_ids: torch.Tensor, images: list[Any]) -> SharedPrompt:
        model = self.accelerator.unwrap_model(model)
        base_model: Any = model.get_base_model() if isinstance(model, PeftModel) else model
        with self.accelerator.autocast():
            return SharedPrompt(base_model, prompt_ids[None], self._get_image_inputs([images], prompt_ids[None]))

    def _can_share(self, prompt_ids: torch.Tensor, images: list[Any], sampling_mask: torch.Tensor | None) -> bool:
        """Return whether to share prompts. The first call compares the shared computation with TRL's."""
        if sampling_mask is not None:
            return False
        if self.shares_prompts is None:
            reason = self._compare_shared_computation(prompt_ids, images)
            self.shares_prompts = reason is None
            if reason:
                logger.warning(f"Prompts are not shared, so each update is slower: {reason}.")
            else:
                logger.info("Each prompt is run once for its group.")
        return self.shares_prompts

    @torch.no_grad()
    def _compare_shared_computation(self, prompt_ids: torch.Tensor, images: list[Any]) -> str | None:
        completion_ids = shared_prompt.build_probe_completions(prompt_ids, self._tokenizer)
        input_ids = torch.cat([prompt_ids.expand(len(completion_ids), -1), completion_ids], dim=1)
        expected, *_ = super()._get_per_token_logps_and_entropies(
            self.model, input_ids, torch.ones_like(input_ids), completion_ids.size(1), images=[images] * len(input_ids)
        )
        run_prompt = partial(self._run_prompt, self.model, prompt_ids, images)
        dtype = torch.bfloat16 if self.args.bf16 else self.model.dtype
        with self.accelerator.autocast():
            return shared_prompt.describe_disagreement(run_prompt, completion_ids, expected, dtype)

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, logits_to_keep: int, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        prompt_ids, completion_ids = input_ids.tensor_split([-logits_to_keep], dim=1)
        prompt_mask, completion_mask = attention_mask.tensor_split([-logits_to_keep], dim=1)
        if self._active_prompt:
            with self.accelerator.autocast():
                return *self._active_prompt.compute_logprobs(completion_ids, completion_mask), None
        compute_unshared = partial(
            super()._get_per_token_logps_and_entropies, model, input_ids, attention_mask, logits_to_keep, **kwargs
        )
        if torch.is_grad_enabled() or self.is_sharded or kwargs.get("compute_entropy"):
            return compute_unshared()

        # The reference or old policy, for the whole batch and without gradients.
        images = kwargs["images"]
        budget = self.token_budget or compute_token_budget(self.model)
        if not self._can_share(prompt_ids[0, prompt_mask[0].bool()], images[0], kwargs.get("sampling_mask")):
            return compute_unshared(batch_size=max(1, budget // input_ids.size(1)))
        lengths = completion_mask.sum(dim=1).clamp(min=1).tolist()
        overhead = round(CACHED_TOKEN_COST * prompt_ids.size(1))
        logprobs = torch.zeros(completion_ids.shape, device=completion_ids.device)
        for rows in group_rows(prompt_ids, images):
            prompt = self._run_prompt(model, prompt_ids[rows[0], prompt_mask[rows[0]].bool()], images[rows[0]])
            for selected_rows in split_by_token_budget(rows, lengths, budget, overhead):
                index = (selected_rows, slice(lengths[selected_rows[0]]))
                with self.accelerator.autocast():
                    logprobs[index] = prompt.compute_logprobs(completion_ids[index], completion_mask[index])[0]
        return logprobs, None, None

    def _tokenize_prompts(self, prompts: list[Any]) -> tuple[list[list[int]], list[Any]]:
        """Process each distinct prompt once. The rollouts of a group hold the same image object."""
        keys = [repr(prompt) for prompt in prompts]  # The repr of an image contains its address.
        token_ids = {}
        images = {}
        self._unexpanded_prompts.clear()
        for key, prompt in dict(zip(keys, prompts)).items():
            (token_ids[key],), (images[key],) = super()._tokenize_prompts([prompt])
            encoding = self._tokenizer(self.codec.render_prompt(prompt), add_special_tokens=False)
            self._unexpanded_prompts[tuple(token_ids[key])] = encoding["input_ids"]
        return [token_ids[key] for key in keys], [images[key] for key in keys]

    def _generate_single_turn(self, prompt_ids: list[list[int]], images: list[Any], num_generations: int) -> Any:
        """Without vLLM, sample in batches that fit the free memory, and encode each image once for its group."""
        generate = super()._generate_single_turn
        if self.use_vllm or self.use_transformers_continuous_batching or self.is_sharded:
            return generate(prompt_ids, images, num_generations)
        token_count = max(map(len, prompt_ids)) + (self.generation_config.max_new_tokens or 0)
        batch_size = compute_generation_batch_size(self.model, token_count)
        copy_count = micro_batches.count_prompt_copies(images, batch_size)
        first_rows = range(0, len(prompt_ids), copy_count)
        completion_ids = []
        with override_attributes(self.generation_config, num_return_sequences=copy_count):
            for rows in batched(first_rows, batch_size // copy_count):
                batch_prompts = [prompt_ids[row] for row in rows]
                completion_ids += generate(batch_prompts, [images[row] for row in rows], num_generations)[0]
        return completion_ids, None, None

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Batch:
        answer_keys = [row["answer_key"] for row in inputs]
        with self._limit_looping_replies(answer_keys):
            batch = super()._generate_and_score_completions(inputs)
        reward = next((function for function in self.reward_funcs if isinstance(function, Reward)), None)
        if self.options.box_advantages and reward and ":" not in reward.config.reward:
            size = self.num_generations if self.model.training else self.num_generations_eval
            batch["advantages"] = compute_token_advantages(batch, answer_keys, self.codec, reward, size, self.options)
        return batch

    def _limit_looping_replies(self, answer_keys: list[str]) -> AbstractContextManager[Any]:
        """Lower the token limit to what this batch can need, so that a looping reply does not set the step's time."""
        if self.codec.may_reason or self.max_completion_length is None:
            return nullcontext()
        answers = [AnswerKey.from_json(key).format_answer() for key in set(answer_keys)]
        lengths = [count_answer_tokens(self._tokenizer, answer) for answer in answers]
        limit = min(self.max_completion_length, compute_loop_limit(max(gather_object(lengths))))
        if self.use_vllm:
            return override_attributes(self.vllm_generation, max_completion_length=limit)
        return override_attributes(self.generation_config, max_new_tokens=limit)

    def _calculate_rewards(
        self, inputs: list[dict[str, Any]], prompts: Any, completions: Any, token_lists: Any
    ) -> torch.Tensor:
        """Decode with special tokens, which TRL drops, and tell the reward functions which replies are truncated."""
        replies = list(map(self.codec.decode_reply, token_lists))
        rows = [row | {"truncated": reply.truncated} for row, reply in zip(inputs, replies)]
        messages = [[{"role": "assistant", "content": reply.text}] for reply in replies]
        parts = super()._calculate_rewards(rows, prompts, messages, token_lists)
        # The reward's own metric also counts a reply that stops inside an unclosed list.
        self._pending_metrics["truncated"] = [float(reply.truncated) for reply in replies]
        totals = parts @ self.reward_weights.to(parts)
        # TRL's `reward_std` covers the whole batch, but GRPO learns only from the spread within a group.
        self._log_metric("reward_group_std", totals.view(-1, self.num_generations).std(dim=1).mean().item())
        return parts

    def _patch_sampler(self) -> None:
        """In colocate mode TRL sends prompts with expanded image tokens, and vLLM expands them again (TRL #6294)."""
        sampler: Any = self.vllm_generation
        generate = sampler.generate
        sync_weights = sampler.sync_weights

        def generate_checked(prompts: list[list[int]], **kwargs: Any) -> Any:
            sent = [self._unexpanded_prompts[tuple(ids)] for ids in prompts] if sampler.mode == "colocate" else prompts
            result = generate(prompts=sent, **kwargs)
            check_prompt_tokens(prompts, result[0])
            return result

        def sync_weights_without_bias() -> None:
            with override_attributes(vllm_generation, _merge_lora=merge_lora_without_bias):
                sync_weights()

        sampler.generate = generate_checked
        sampler.sync_weights = sync_weights_without_bias


def merge_lora_without_bias(module: Any, weight: torch.Tensor) -> torch.Tensor:
    """Merge a LoRA layer into `weight` as TRL does, but keep updates that are too small for bfloat16."""
    if weight.dtype != torch.bfloat16:
        return _merge_lora(module, weight)
    return round_stochastically(_merge_lora(module, weight.float()))


def _attach_image(prompt: Prompt) -> list[dict[str, Any]]:
    messages = prompt.to_template_messages()
    messages[-1]["content"][0]["image"] = prompt.image
    return messages
