"""The course's best Multi30k recipe for a given time on two cores. Part 6a measures its ideas one by one."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from labkit.data.subwords import Subwords
from labkit.models.lexical import LexicalTransformer
from labkit.training.experiments.watched import train
from labkit.training.history import History
from labkit.training.optimisers import Recipe, orthogonalise_quickly
from labkit.training.translator import Translator

Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Plan:
    """With less time, a narrower model that sees more sentences wins."""

    width: int
    layers: tuple[int, int]
    tokens: int  # in a batch
    sample: int
    muon_rate: float
    dropout: float  # of the embeddings
    most_epochs: int  # a fast machine stops early, where more would only overfit


PLANS = {
    60: Plan(64, (2, 1), tokens=1000, sample=400, muon_rate=0.03, dropout=0.0, most_epochs=6),
    120: Plan(96, (2, 1), tokens=1000, sample=500, muon_rate=0.025, dropout=0.0, most_epochs=6),
    240: Plan(128, (3, 1), tokens=1500, sample=600, muon_rate=0.02, dropout=0.05, most_epochs=6),
    600: Plan(128, (3, 2), tokens=1500, sample=700, muon_rate=0.015, dropout=0.22, most_epochs=14),
}
"""By the seconds that each was tuned for, on validation data."""


def vocabularies(pairs: Pairs) -> tuple[Subwords, Subwords]:
    return Subwords((source for source, _ in pairs), 6000), Subwords((target for _, target in pairs), 3000)


def orthogonalise_halves(matrices: Tensor) -> Tensor:
    """Each half of a matrix's rows by itself, which is under half the work."""
    return orthogonalise_quickly(matrices.reshape(2 * len(matrices), -1, matrices.size(2))).view(
        matrices.shape
    )


def speedrun(pairs: Pairs, valid: Pairs, seconds: float, plan: Plan) -> tuple[Translator, History]:
    """A translator from raw `pairs` within `seconds`, vocabularies included."""
    began = time.perf_counter()
    source, target = vocabularies(pairs)
    model = LexicalTransformer(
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
    model.look_up(batches[0])
    closing = 1.5 + seconds / 300  # kept back for setting up the optimisers, the last step and one validation
    recipe = Recipe(
        epochs=plan.most_epochs,
        seconds=max(seconds - (time.perf_counter() - began) - closing, seconds / 10),
        rate=0.008,
        weight_decay=0.1,
        muon_rate=plan.muon_rate,
        orthogonalise=orthogonalise_halves,
        validate_every=10**6,  # so only at the end
    )
    return translator, train(model, *batches, recipe, label="Speedrun")
