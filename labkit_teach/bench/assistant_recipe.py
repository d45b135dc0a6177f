"""Part 10b's recipe, tuned for a time limit: pretraining and SFT become one stage, with weights on the loss."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any

import torch
from torch import nn

from labkit import checks, data, fast, models, settings, training
from labkit.data.chat import Conversation
from labkit_teach.bench.assistant_batches import batches, copying_batches
from labkit_teach.bench.fused_llama import Batch, gradients
from labkit_teach.bench.speedrun import orthogonalise_in_parts

TOKENIZER_CONVERSATIONS = 3000  # more would give almost the same merges


@dataclass(frozen=True)
class Plan:
    merges: int = 2560
    width: int = 128
    layers: int = 4
    heads: int = 2
    context: int = 320
    tokens: int = 2048  # in a batch
    muon_rate: float = 0.005
    rate: float = 0.03  # of the embeddings and the norms
    weight_decay: float = 0.05


def make_template(conversations: Sequence[Conversation], merges: int) -> data.ChatTemplate:
    sample = conversations[:TOKENIZER_CONVERSATIONS]
    text = " ".join(text for messages in sample for each in messages for text in data.texts_of(each))
    encoder: list[Any] = [checks.exercise(name).reference for name in ("bpe-encode", "bpe-merge-pair")]
    tokenizer = data.BytePairs(fast.quick_merges(data.byte_word_counts(text), merges), *encoder)
    return data.ChatTemplate(tokenizer, data.tool_schema(conversations))


def make_model(n_tokens: int, plan: Plan) -> models.Llama:
    model: Any = models.Llama(
        n_tokens,
        plan.width,
        plan.layers,
        plan.heads,
        kv_heads=plan.heads,
        hidden=2 * plan.width,
        norm=nn.LayerNorm,  # PyTorch has a fused CPU kernel for it, and none for RMSNorm
        attention=models.TokenShift,
    )
    nn.init.normal_(model.tokens.weight, std=0.05)
    for block in model.blocks:
        nn.init.zeros_(block.attention.inner.output.weight)
        nn.init.zeros_(block.feed_forward.down.weight)
    return model.to(settings.device())


@contextmanager
def _second_worker() -> Iterator[ThreadPoolExecutor]:
    """Start a thread that gets half of the cores. Operations this small gain little from being split themselves."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // 2, 1))
    torch.set_flush_denormal(True)
    try:
        with ThreadPoolExecutor(1, initializer=torch.set_flush_denormal, initargs=(True,)) as worker:
            yield worker
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def set_gradients(model: nn.Module, batch: Batch, dtype: torch.dtype, worker: ThreadPoolExecutor) -> None:
    """Compute the gradients of half of the batch here, and of the other half in `worker`."""
    first, second = map(Batch._make, zip(*(each.chunk(2) for each in batch), strict=True))
    pending = worker.submit(gradients, model, second, dtype)
    halves = gradients(model, first, dtype), pending.result()
    for parameter, one, other in zip(model.parameters(), *halves, strict=True):
        parameter.grad = one.add_(other)


def fit(model: nn.Module, source: Iterator[Batch], deadline: float, plan: Plan, dtype: torch.dtype) -> int:
    """Train until `time.perf_counter()` reaches `deadline`, and return the number of tokens that were read."""
    began = time.perf_counter()
    recipe = training.Recipe(
        rate=plan.rate,
        muon_rate=plan.muon_rate,
        weight_decay=plan.weight_decay,
        seconds=max(deadline - began, 1e-3),
        orthogonalise=partial(orthogonalise_in_parts, parts=1, dtype=dtype),
    )
    adam, muon = recipe.optimisers(model)
    peaks = [(group, group["lr"]) for group in adam.param_groups + muon.param_groups]
    parameters, batch, tokens = list(model.parameters()), next(source), 0
    with _second_worker() as worker:
        for step in count():
            for group, peak in peaks:
                group["lr"] = peak * recipe.schedule(step, 10**9, time.perf_counter() - began)
            set_gradients(model, batch, dtype, worker)
            tokens += batch.ids[:, 1:].numel()
            nn.utils.clip_grad_norm_(parameters, recipe.clip, foreach=True)
            pending = worker.submit(muon.step)
            adam.step()
            batch = next(source)
            pending.result()
            if time.perf_counter() >= deadline:
                break
    model.zero_grad()
    return tokens


def train_assistant(
    conversations: Sequence[Conversation], seconds: float, plan: Plan, dtype: torch.dtype
) -> tuple[training.Assistant, int]:
    """Train an assistant within `seconds`, tokenizer included. Also return the number of tokens that it read."""
    deadline = time.perf_counter() + 0.998 * seconds  # the rest is for the last step
    template = make_template(conversations, plan.merges)
    model = make_model(len(template), plan)
    source = chain(
        copying_batches(len(template.tokenizer)), batches(conversations, template, plan.tokens, plan.context)
    )
    tokens = fit(model, source, deadline, plan, dtype)
    return training.Assistant(model.eval(), template, plan.context, beam=3), tokens
