"""What the speedrun is measured against, within torch."""

import time
from typing import Any

import torch
from torch import Tensor, nn

from labkit import context, data, models, training
from labkit.bench import speedrun as fastest
from labkit.bench import translation
from labkit.bench.runner import Result
from labkit.models.recurrent import for_each_step


def stock(corpus: data.Corpus, seconds: int) -> Result:
    began = time.perf_counter()
    source, target = fastest.vocabularies(corpus["train"])
    model = models.StockTransformer(source, target, 128, 4, (3, 2), smoothing=0.1)
    translator = training.Translator(model, source, target, beam=4, length_penalty=1.2)
    batches = (
        translator.batches(corpus["train"], tokens=1000),
        translator.batches(corpus["valid"], tokens=2000),
    )
    left = max(translation.allowance(seconds) * 0.995 - (time.perf_counter() - began), 0.1)
    recipe = training.Recipe(
        epochs=30, optimiser="adam", rate=0.003, warmup=150, validate_every=10**6, seconds=left
    )
    history = training.train(model, *batches, recipe)
    figures = {
        "training_seconds": time.perf_counter() - began,
        "epochs": history.steps / history.steps_per_epoch,
    }
    protocol = (
        "Pre-norm nn.Transformer (width 128, 3+2 layers, no dropout) with AdamW at 0.003, given the speedrun's "
        f"subwords, batches by length, tied output, label smoothing, schedule and beam; {translation.SCORING}"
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
        self.attention, self.output = (
            models.SingleQueryAttention(hidden, hidden),
            nn.Linear(3 * hidden, targets),
        )

    def loss(self, source: Tensor, target: Tensor) -> models.Loss:
        memory, last = self.encoder(self.source(source))
        states, _ = self.decoder(
            self.target(target.roll(1, 1)), self.bridge(torch.cat([*last], -1)).relu()[None]
        )
        contexts, _ = self.for_each_step(self.attention, states, memory.transpose(0, 1))
        return models.cross_entropy(
            self.output(torch.cat([states, contexts], -1)).flatten(0, 1), target.flatten()
        )


def original(corpus: data.Corpus) -> Result:
    source, target = (data.Words(side) for side in zip(*corpus["train"], strict=True))
    examples: list[Any] = [
        ([*source.encode(a), data.EOS], [*target.encode(b), data.EOS]) for a, b in corpus["train"]
    ]
    batches, steps = data.Batches(examples, 128), 10
    model = _Original(
        len(source), len(target), *((16, 16) if context.current().budget == "smoke" else (256, 512))
    )
    recipe = training.Recipe(steps=steps, optimiser="adam", rate=0.001)
    history = training.train(model, batches, data.Batches(examples[:1]), recipe)
    return Result(
        {"extrapolated_seconds": history.seconds / steps * 5 * len(batches)},
        f"Extrapolated from {steps} steps of the original's GRU (256, 512) to its best epoch, the fifth. Batches "
        "of 128 are sorted by length and its attention runs for all steps at once, both of which favour it.",
    )
