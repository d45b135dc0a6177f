"""How soon the assistant's Llama reaches the validation loss that a stock GPT-2 reaches in a given time."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GPT2Config, GPT2LMHeadModel

from labkit import data, settings
from labkit_teach.bench.assistant_batches import weighted_batch
from labkit_teach.bench.assistant_recipe import Plan, fit, make_model, make_template
from labkit_teach.bench.fused_llama import Batch
from labkit_teach.bench.precision import fastest_dtype
from labkit_teach.bench.result import Result
from labkit_teach.bench.translation import allowance

CONTEXT = 256
HEAD_SIZE = 64
# Our model is trained for the time limit divided by each of these, until it reaches the loss.
SPEED_UPS = (5, 4, 3, 2, 1)
WARM_UP = 100


class Stock(NamedTuple):
    width: int
    layers: int
    rate: float
    rows: int = 8  # in a batch


# By the time limit for which each is meant: the settings that GPT-2 tries, and our model's.
SETTINGS = {
    90: (
        (Stock(64, 2, 8e-3, rows=4), Stock(128, 2, 5e-3, rows=4)),
        Plan(layers=2, tokens=1024, muon_rate=0.01),
    ),
    600: ((Stock(192, 3, 1.5e-3), Stock(256, 3, 1.5e-3)), Plan(muon_rate=0.01)),
}


def windows(ids: Tensor, rows: int) -> Iterator[Batch]:
    """Yield batches of windows that start at random positions, as nanoGPT does."""
    every = ids.unfold(0, CONTEXT + 1, 1)
    while True:
        yield weighted_batch(every[torch.randint(len(every), (rows,))], torch.ones(rows, CONTEXT + 1))


@torch.no_grad()
def validation_loss(logits_of: Callable[[Tensor], Tensor], ids: Tensor) -> float:
    rows = ids.unfold(0, min(CONTEXT + 1, len(ids)), CONTEXT).to(settings.device())
    total = sum(
        F.cross_entropy(
            logits_of(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten(), reduction="sum"
        ).item()
        for batch in rows.split(8)
    )
    return total / rows[:, 1:].numel()


def train_stock(
    ids: Tensor, n_tokens: int, seconds: float, stock: Stock, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """Train transformers' GPT-2 by nanoGPT's recipe, and return its function from ids to logits."""
    began, device = time.perf_counter(), settings.device()
    config = GPT2Config.from_dict(
        {
            "vocab_size": n_tokens,
            "n_positions": CONTEXT,
            "bos_token_id": 0,
            "eos_token_id": 0,
            "use_cache": False,
        }
        | {"n_embd": stock.width, "n_layer": stock.layers, "n_head": stock.width // HEAD_SIZE}
        | {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "activation_function": "gelu_pytorch_tanh"},
        attn_implementation="eager" if dtype == torch.bfloat16 else "sdpa",  # the faster one in each type
    )
    model: nn.Module = GPT2LMHeadModel(config)
    parameters = list(model.to(device).parameters())
    groups: list[dict] = [
        {"params": [each for each in parameters if each.ndim > 1], "weight_decay": 0.1},
        {"params": [each for each in parameters if each.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=device.type != "mps")
    source = windows(ids, stock.rows)
    torch.set_flush_denormal(True)
    for step in count():
        if (done := (time.perf_counter() - began) / seconds) >= 1:
            break
        cosine = 0.1 + 0.45 * (1 + math.cos(math.pi * done))
        for group in optimizer.param_groups:
            group["lr"] = stock.rate * min((step + 1) / WARM_UP, cosine)
        batch = next(source).ids.to(device)
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            logits = model(batch[:, :-1]).logits
        F.cross_entropy(logits.float().flatten(0, 1), batch[:, 1:].flatten()).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    torch.set_flush_denormal(False)
    return lambda batch: model(batch).logits


def train_ours(ids: Tensor, n_tokens: int, seconds: float, plan: Plan, dtype: torch.dtype) -> nn.Module:
    deadline = time.perf_counter() + seconds
    model = make_model(n_tokens, plan)
    fit(model, windows(ids, plan.tokens // CONTEXT), deadline, plan, dtype)
    return model


def benchmark(corpus: data.Corpus, limit: int) -> Result:
    grid, plan = SETTINGS[min(SETTINGS, key=lambda each: abs(math.log(each / limit)))]
    seconds = allowance(limit)
    template, dtype = make_template(corpus["train"], plan.merges), fastest_dtype(settings.device())
    train, valid = (
        torch.tensor([token for messages in corpus[part] for token in template.encode(messages)])
        for part in ("train", "valid")
    )
    loss_of = partial(validation_loss, ids=valid)
    losses = {each: loss_of(train_stock(train, len(template), seconds, each, dtype)) for each in grid}
    figures = {"stock_loss": min(losses.values()), "times_sooner": 0}
    for speed_up in SPEED_UPS:
        loss = loss_of(train_ours(train, len(template), seconds / speed_up, plan, dtype))
        figures |= {"loss": loss, "training_seconds": seconds / speed_up}
        if loss <= figures["stock_loss"]:
            figures["times_sooner"] = speed_up
            break
    protocol = (
        f"Nats per token of whole conversations, in windows of {CONTEXT}, in {dtype}. times_sooner: the first of "
        f"{SPEED_UPS} by which {seconds:g} s can be divided, for a new Llama of width {plan.width} and {plan.layers} "
        f"layers to reach the best validation loss of these GPT-2s in {seconds:g} s, or 0 if there is none: {losses}"
    )
    return Result(figures, protocol)
