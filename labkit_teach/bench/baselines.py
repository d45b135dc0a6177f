"""The baselines of the speedrun that use only PyTorch."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit import context, data, models, training
from labkit.models.recurrent import for_each_step
from labkit_teach.bench import translation
from labkit_teach.bench.result import Result
from labkit_teach.bench.speedrun import vocabularies


@dataclass(frozen=True)
class Tuning:
    """The stock model's settings, chosen on validation data."""

    rate: float = 0.003
    warmup: int = 150
    embeddings: float = 0.5  # their size at the start, as a share of the usual
    branches: float = 0.3  # the same for the last matrix of each residual branch
    dropout: float = 0.15  # of the embeddings, as in the speedrun; dropout within layers is slow on a CPU
    most_epochs: int = 30


def stock(corpus: data.Corpus, seconds: int) -> Result:
    tuning, before, began = Tuning(), translation.product_rate(), time.perf_counter()
    source, target = vocabularies(corpus["train"])
    model = models.StockTransformer(source, target, 128, 4, (3, 2), smoothing=0.1)
    for name, weight in model.named_parameters():
        weight.data *= tuning.branches if name.endswith(("out_proj.weight", "linear2.weight")) else 1
    for embedding in (model.source_embedding, model.target_embedding):
        embedding.table.weight.data *= tuning.embeddings
        embedding.register_forward_hook(lambda part, _, x: F.dropout(x, tuning.dropout, part.training))
    translator = training.Translator(model, source, target, beam=4, length_penalty=1.2)
    batches = translator.batches(corpus["train"], tokens=1000)
    valid = translator.batches(corpus["valid"], tokens=2000)
    recipe = training.Recipe(
        epochs=tuning.most_epochs,
        seconds=max(translation.allowance(seconds) * 0.995 - (time.perf_counter() - began), 0.1),
        optimiser="adam",
        rate=tuning.rate,
        warmup=tuning.warmup,
        validate_every=10**6,
    )
    history = training.train(model, batches, valid, recipe)
    figures = {
        "training_seconds": time.perf_counter() - began,
        "epochs": history.steps / history.steps_per_epoch,
        "matmul_gflops": (before + translation.product_rate()) / 2,
    }
    protocol = (
        "Pre-norm nn.Transformer (width 128, 3+2 layers) with AdamW, given the speedrun's subwords, batches by "
        f"length, tied output, label smoothing, schedule and beam; {translation.SCORING}. {tuning}"
    )
    return Result(translation.scores(translator, corpus)[0] | figures, protocol)


class _Original(nn.Module):
    """The layers of the original assignment's translator, for timing."""

    for_each_step = staticmethod(for_each_step)

    def __init__(self, sources: int, targets: int, width: int, hidden: int) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(sources, width), nn.Embedding(targets, width)
        self.encoder = nn.GRU(width, hidden, batch_first=True, bidirectional=True)
        self.bridge, self.decoder = nn.Linear(2 * hidden, hidden), nn.GRU(width, hidden, batch_first=True)
        self.attention = models.SingleQueryAttention(hidden, hidden)
        self.output = nn.Linear(3 * hidden, targets)

    def loss(self, source: Tensor, target: Tensor) -> models.Loss:
        memory, last = self.encoder(self.source(source))
        initial_state = self.bridge(torch.cat([*last], -1)).relu()[None]
        states, _ = self.decoder(self.target(target.roll(1, 1)), initial_state)
        contexts, _ = self.for_each_step(self.attention, states, memory.transpose(0, 1))
        logits = self.output(torch.cat([states, contexts], -1))
        return models.cross_entropy(logits.flatten(0, 1), target.flatten())


def original(corpus: data.Corpus) -> Result:
    source, target = (data.Words(side) for side in zip(*corpus["train"], strict=True))
    examples: list[Any] = [
        ([*source.encode(a), data.EOS], [*target.encode(b), data.EOS]) for a, b in corpus["train"]
    ]
    batches, steps = data.Batches(examples, 128), 10
    width, hidden = (16, 16) if context.current().budget == "smoke" else (256, 512)
    model = _Original(len(source), len(target), width, hidden)
    recipe = training.Recipe(steps=steps, optimiser="adam", rate=0.001)
    history = training.train(model, batches, data.Batches(examples[:1]), recipe)
    return Result(
        {"extrapolated_seconds": history.seconds / steps * 5 * len(batches)},
        f"Extrapolated from {steps} steps of the original's GRU (256, 512) to its best epoch, the fifth. Batches "
        "of 128 are sorted by length and its attention runs for all steps at once, both of which favour it.",
    )
