"""The course's best Multi30k recipe for a given time on two cores. Part 6a measures its ideas one by one."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from labkit.data.subwords import Subwords
from labkit.models.lexical import LexicalTransformer
from labkit.models.transformer import Transformer
from labkit.training.history import History
from labkit.training.optimisers import Recipe, orthogonalise_quickly
from labkit.training.train import train
from labkit.training.translator import Translator
from labkit_teach.bench.fused_layers import fused

Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Plan:
    """The sizes for one time limit. With less time, a narrower model that sees more sentences is better."""

    width: int
    layers: tuple[int, int]
    tokens: int  # in a batch
    sample: int
    muon_rate: float
    dropout: float  # of the embeddings
    most_epochs: int  # a fast machine stops early, where more would only overfit
    short: bool = False  # a dictionary, and Muon by halves: a quicker start, but a worse end to a long run


PLANS = {
    30: Plan(64, (2, 1), tokens=1000, sample=300, muon_rate=0.03, dropout=0.0, most_epochs=6, short=True),
    60: Plan(96, (2, 1), tokens=1000, sample=400, muon_rate=0.025, dropout=0.05, most_epochs=6, short=True),
    120: Plan(96, (3, 1), tokens=1500, sample=500, muon_rate=0.02, dropout=0.1, most_epochs=9, short=True),
    240: Plan(128, (3, 1), tokens=1500, sample=600, muon_rate=0.02, dropout=0.05, most_epochs=6),
    300: Plan(128, (3, 2), tokens=1500, sample=700, muon_rate=0.015, dropout=0.2, most_epochs=14),
    600: Plan(128, (3, 2), tokens=1500, sample=700, muon_rate=0.015, dropout=0.22, most_epochs=14),
}
"""By the seconds that each is meant for."""


def vocabularies(pairs: Pairs) -> tuple[Subwords, Subwords]:
    return Subwords((source for source, _ in pairs), 6000), Subwords((target for _, target in pairs), 3000)


def orthogonalise_in_parts(matrices: Tensor, parts: int, dtype: torch.dtype) -> Tensor:
    """Orthogonalize blocks of a matrix's rows separately. Two blocks take under half the work of one."""
    rows = matrices.to(dtype).reshape(parts * len(matrices), -1, matrices.size(2))
    return orthogonalise_quickly(rows).reshape(matrices.shape).to(matrices.dtype)


def speedrun(
    pairs: Pairs, valid: Pairs, seconds: float, plan: Plan, dtype: torch.dtype
) -> tuple[Translator, History]:
    """Train a translator on raw `pairs` within `seconds`, vocabularies included. Matrix products are in `dtype`."""
    began = time.perf_counter()
    source, target = vocabularies(pairs)
    kind = LexicalTransformer if plan.short else partial(Transformer, neighbours=True, readout=True)
    model = kind(
        source,
        target,
        plan.width,
        heads=2,
        layers=plan.layers,
        d_ff=2 * plan.width,
        embedding_dropout=plan.dropout,
        sample=plan.sample,
        smoothing=0.1,
    )
    translator = Translator(model, source, target, beam=4, length_penalty=1.2)
    batches = translator.batches(pairs, tokens=plan.tokens), translator.batches(valid, tokens=2000)
    if isinstance(model, LexicalTransformer):
        model.look_up(batches[0])
    closing = 0.8 + seconds / 250  # kept back for setting up the optimisers, the last step and one validation
    recipe = Recipe(
        epochs=plan.most_epochs,
        seconds=max(seconds - (time.perf_counter() - began) - closing, seconds / 10),
        rate=0.008,
        weight_decay=0.1,
        muon_rate=plan.muon_rate,
        orthogonalise=partial(orthogonalise_in_parts, parts=2 if plan.short else 1, dtype=dtype),
        validate_every=10**6,  # so only at the end
    )
    with fused(model, dtype):
        return translator, train(model, *batches, recipe, label="Speedrun")
