"""The exercise `speedrun-entry`: check that an entry follows the speedrun's rules."""

from typing import Any

import torch

from labkit.checks import Exercise, Failure, Trial, close, probes, weights
from labkit.checks.arguments import describe
from labkit.data.text import Vocabulary, Words
from labkit.models.transformer import Transformer
from labkit.training.optimisers import Recipe
from labkit_exercises.shared.feedback import Feedback

MIN_BATCH_SIZE, MAX_PARAMETERS, VOCABULARY_SIZES = 16, 1_500_000, (4000, 3500)

FEEDBACK = Feedback(
    future_leak="A later target token changes an earlier prediction, so the loss is too low.",
    not_one_pass="An entry trains for one epoch. Leave `epochs`, `steps` and `seconds` alone.",
    batch_too_small="Your batch size is {size}, but the minimum is {limit}.",
    too_many_weights="You have {count:,} parameters, but the maximum is {limit:,}.",
    head_start="Your network may be trained already. Build a new one in each call.",
    wrong_vocabularies="Your network is not built from `source` and `target`, in that order.",
    no_padding_mask="Your network has no padding mask, but the race's batches are padded.",
)


def entry(source: Vocabulary, target: Vocabulary, recipe: Recipe) -> tuple[Transformer, Recipe, int]:
    return Transformer(source, target, 64, 2, (2, 1), sample=400, neighbours=True, readout=True), recipe, 32


def _run(trial: Trial, source: Vocabulary, target: Vocabulary) -> list[Any]:
    result = trial.call(trial.answer, source, target, Recipe(rate=0.01, muon_rate=0.03, warmup=15))
    results = list(result) if isinstance(result, tuple | list) else [result]
    if len(results) != 3 or not all(map(isinstance, results, (Transformer, Recipe, int))):
        wanted = "a models.Transformer, a training.Recipe and a whole number"
        raise Failure("wrong_return", f"It returned {', '.join(map(describe, results))}, not {wanted}.")
    return results


def _check_causality(trial: Trial, network: Transformer) -> None:
    weights.randomise(network.cpu().eval(), trial.generator)  # a new network's sublayers add nothing
    source, target = torch.arange(10, 24).view(2, 7), torch.arange(30, 40).view(2, 5)
    changed = torch.cat([target[:, :3], target[:, 3:] + 20], dim=1)
    before, after = (trial.call(network, source, each)[0][:, :4] for each in (target, changed))
    probes.expect_finite([before, after])
    if not close(before, after):
        FEEDBACK.report(trial, "future_leak")


def _probe(trial: Trial) -> None:
    source, target = (Words([" ".join(f"w{i}" for i in range(n))], min_count=1) for n in VOCABULARY_SIZES)
    network, recipe, size = _run(trial, source, target)
    parameters = set(network.parameters())
    if recipe.epochs != 1 or recipe.steps or recipe.seconds:
        FEEDBACK.report(trial, "not_one_pass")
    if size < MIN_BATCH_SIZE:
        FEEDBACK.report(trial, "batch_too_small", size=size, limit=MIN_BATCH_SIZE)
    if (count := sum(parameter.numel() for parameter in parameters)) > MAX_PARAMETERS:
        FEEDBACK.report(trial, "too_many_weights", count=count, limit=MAX_PARAMETERS)
    if trial.watch.saw("backward") or parameters & set(_run(trial, source, target)[0].parameters()):
        raise FEEDBACK.failure("head_start")
    rows = [each.table.num_embeddings for each in (network.source_embedding, network.target_embedding)]
    if rows != [len(source), len(target)]:
        raise FEEDBACK.failure("wrong_vocabularies")
    if not network.takes_padding:
        raise FEEDBACK.failure("no_padding_mask")
    _check_causality(trial, network)


ENTRY = Exercise(
    "speedrun-entry", "function (source, target, recipe) -> network, recipe, batch size", entry, _probe
)
