"""The exercises `padding-share` and `length-batches`: measure the padding, and reduce it by batching by length."""

import math
import random
import statistics
from collections.abc import Sequence
from itertools import pairwise

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

LENGTHS = [100 + 7 * i % 11 for i in range(83)]  # no length is also an index
SIZE = 5
NOT_ONCE = (
    "For {count} sentences, your batches hold {total} indices, of which {different} are different. Each sentence "
    "belongs in exactly one batch, even if that leaves a batch short."
)

FEEDBACK = Feedback(
    off_spec=["argument_ignored", "same_members"],
    selection_inverted="That is the share of real tokens.",
    share_of_real="You divide by the number of real tokens. Padding is a share of all the positions.",
    one_width="You pad every batch to the longest sentence of all. How wide does each batch need to be?",
    batch_mean="A small batch counts as much as a large one. Add up the positions, and divide once.",
    lengths_not_indices="Your batches hold the sentences' lengths, not their indices.",
    last_batch_dropped=NOT_ONCE,
    not_each_once=NOT_ONCE,
    wrong_batch_size="For {count} sentences and a size of {size}, your sizes are {sizes}.",
    lengths_mixed="Short and long sentences share batches. Do you sort them before you cut?",
    not_shuffled="The batches come in order of length, so training ends on only one kind.",
    not_repeatable="One seed gave two results. Does every random choice come from it?",
    argument_ignored="Another seed gives the same batches in the same order.",
    same_members="Every seed puts the same sentences together. How do you break ties?",
)


def padding_share(batches: Sequence[Sequence[int]]) -> float:
    padding = sum(max(batch) - length for batch in batches for length in batch)
    return 100 * padding / (padding + sum(map(sum, batches)))


MISTAKES = FEEDBACK.mistakes(
    not_per_cent=lambda b: padding_share(b) / 100,
    selection_inverted=lambda b: 100 - padding_share(b),
    share_of_real=lambda b: 100 * padding_share(b) / (100 - padding_share(b)),
    one_width=lambda b: padding_share([sum(b, [])]),
    batch_mean=lambda b: statistics.mean(padding_share([batch]) for batch in b),
)


def length_batches(lengths: Sequence[int], size: int, seed: int) -> list[list[int]]:
    generator = random.Random(seed)
    order = sorted(generator.sample(range(len(lengths)), len(lengths)), key=lengths.__getitem__)
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    return generator.sample(batches, len(batches))


def _probe(trial: Trial) -> None:
    def run(seed: int, count: int = len(LENGTHS)) -> list[list[int]]:
        result = trial.call(trial.answer, LENGTHS[:count], SIZE, seed)
        try:
            return [[int(index) for index in batch] for batch in result]
        except TypeError:
            raise wrong_return(result, "lists of indices") from None

    batches = run(1)
    indices = sorted(index for batch in batches for index in batch)
    key = first(
        lengths_not_indices=indices and set(indices) <= set(LENGTHS),
        last_batch_dropped=len(set(indices)) == len(indices) == len(LENGTHS) // SIZE * SIZE,
        not_each_once=indices != list(range(len(LENGTHS))),
    )
    FEEDBACK.stop(key, count=len(LENGTHS), total=len(indices), different=len(set(indices)))
    for count in (len(LENGTHS), 2 * SIZE, 2):
        sizes = sorted(map(len, run(1, count)))
        if len(sizes) != math.ceil(count / SIZE) or sizes[-1] > SIZE:
            raise FEEDBACK.failure("wrong_batch_size", count=count, size=SIZE, sizes=sizes)
    spans = [(min(LENGTHS[i] for i in batch), max(LENGTHS[i] for i in batch)) for batch in batches]
    key = first(
        lengths_mixed=any(shorter[1] > longer[0] for shorter, longer in pairwise(sorted(spans))),
        not_shuffled=spans in (sorted(spans), sorted(spans, reverse=True)),
        not_repeatable=run(1) != batches,
        argument_ignored=run(2) == batches,
        same_members=set(map(frozenset, run(2))) == set(map(frozenset, batches)),
    )
    FEEDBACK.report(trial, key)


CASES = [[[2, 4], [3]], [[5, 1, 3], [7, 7], [2, 9, 4, 4]]]
PADDING_PROBE = Cases(CASES, MISTAKES, returns="the share of padding")
PADDING = Exercise("padding-share", "function (batches of lengths) -> per cent", padding_share, PADDING_PROBE)
BATCHES = Exercise(
    "length-batches", "function (lengths, size, seed) -> lists of indices", length_batches, _probe
)
