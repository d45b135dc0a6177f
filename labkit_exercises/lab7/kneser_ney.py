"""The checks of an n-gram language model: Kneser-Ney counts and probabilities, and bits per byte."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback, wrong_return

Context = tuple[int, ...]
Tables = Mapping[Context, Mapping[int, int]]
FEEDBACK = Feedback(
    raw_lower_counts="Your shorter contexts count how often a token occurs. Kneser-Ney uses continuation counts "
    "there: after how many different tokens does it occur?",
    counted_from_the_top="Every order is counted from the longest n-grams. Each should come from the order above it.",
    wrong_end_dropped="You shorten an n-gram by dropping its last token, which is the one to be predicted.",
    last_gram_missed="The n-gram that ends the text is not counted. Where does the last one start?",
    top_counts_distinct="Your longest n-grams all have a count of 1. They should keep their ordinary counts.",
    levels_missing="There is no table for the empty context, `()`. How many orders do you count?",
    wrong_signature="Your class has no `chance` method. The exercise asks for a {signature}.",
    discount_ignored="Your discount is always 0.75, whatever value is passed.",
    not_chances="You return log-probabilities, but should return probabilities.",
    nats_not_bits="Your result is in nats per byte. Convert it to bits.",
    nats_not_bits__inverted="You convert in the wrong direction. A nat is more than a bit, so the number should grow.",
    per_character="You divide by the number of characters. A character such as é takes more than one byte.",
    per_token="Your result is in bits per token, which depends on the tokenizer.",
    mean_not_sum="You divide by both the number of tokens and the number of bytes. What is the whole text's loss?",
    wrong_sign="Your result is negative. Each loss is already a negative log-probability.",
)
SMOOTHING = Feedback(
    wrong_end_dropped="You shorten the context by dropping its most recent token. Which token is least informative?",
    no_uniform_floor="A token that is not in the training text gets probability 0. What is below the empty context?",
    unigram_not_smoothed="A token that is not in the training text gets probability 0. The empty context should be "
    "discounted like any other.",
    wrong_size="Your uniform distribution covers only the tokens in the training text, not the whole vocabulary.",
    unseen_context_zero="After a context that has no table, every token gets probability 0. Try a shorter context.",
    unseen_context_uniform="After a context that has no table, your distribution is uniform. Try a shorter context.",
    negative_count="You subtract the discount from a count of 0 too, so the probabilities sum to less than 1.",
    not_discounted="You redistribute the discount but never subtract it, so the probabilities sum to more than 1.",
    wrong_backoff_weight="The probabilities sum to less than 1. From how many counts is the discount subtracted?",
    weight_not_divided="The probabilities sum to more than 1. The discounted mass is a count; what normalizes it?",
    backs_off_only="Only unseen tokens get a share of the discounted mass. With interpolation, seen tokens do too.",
)


def _grams(ids: Sequence[int], size: int) -> Counter[Context]:
    return Counter(zip(*(ids[start:] for start in range(size)), strict=False))


def _by_context(*orders: Mapping[Context, int]) -> dict[Context, dict[int, int]]:
    tables: defaultdict[Context, dict[int, int]] = defaultdict(dict)
    for counts in orders:
        for gram, count in counts.items():
            tables[gram[:-1]][gram[-1]] = count
    return dict(tables)


def _with_lower_orders(longest: Counter[Context], order: int, keep: slice = slice(1, None)) -> Tables:
    orders = [longest]
    while len(orders) < order:
        orders.append(Counter(gram[keep] for gram in orders[-1]))
    return _by_context(*orders)


def count_tables(ids: Sequence[int], order: int) -> Tables:
    return _with_lower_orders(_grams(ids, order), order)


def _from_longest(ids: Sequence[int], order: int, distinct: bool = False) -> Tables:
    longest = _grams(ids, order)
    grams = list(longest if distinct else longest.elements())
    return _by_context(longest, *(Counter(gram[start:] for gram in grams) for start in range(1, order)))


def _read_tables(tables: Any, *_: Any) -> Tables:
    if isinstance(tables, Mapping) and all(
        isinstance(context, tuple) and isinstance(row, Mapping) for context, row in tables.items()
    ):
        return {context: dict(row) for context, row in tables.items()}
    raise wrong_return(tables, "a dictionary from each context, as a tuple, to a dictionary of counts")


# Each text's first tokens occur again later, so it does not matter how an answer treats the very start.
TEXT = [1, 2, 3, 4, 1, 2, 3, 5, 2, 3, 4, 1, 2, 3, 0, 5, 2, 3, 1, 3, 6]
TABLE_CASES = Cases(
    [([1, 2, 1, 2, 3, 2], 2), (TEXT, 3), (TEXT, 4), (TEXT, 1)],
    FEEDBACK.mistakes(
        raw_lower_counts=[lambda ids, n: _by_context(*(_grams(ids, k + 1) for k in range(n))), _from_longest],
        counted_from_the_top=partial(_from_longest, distinct=True),
        wrong_end_dropped=lambda ids, n: _with_lower_orders(_grams(ids, n), n, slice(-1)),
        last_gram_missed=lambda ids, n: count_tables(ids[:-1], n),
        top_counts_distinct=lambda ids, n: _with_lower_orders(Counter(set(_grams(ids, n))), n),
        levels_missing=lambda *case: {key: row for key, row in count_tables(*case).items() if key},
    ),
    read=_read_tables,
)


class KneserNey:
    def __init__(self, tables: Tables, size: int, discount: float) -> None:
        self.tables = tables
        self.size = size
        self.discount = discount
        self.totals = {context: sum(row.values()) for context, row in tables.items()}

    def chance(self, context: Context, token: int) -> float:
        probability = 1 / self.size
        for start in range(len(context), -1, -1):
            if row := self.tables.get(context[start:]):
                kept = max(row.get(token, 0) - self.discount, 0)
                probability = (kept + self.discount * len(row) * probability) / self.totals[context[start:]]
        return probability


def _probability(
    fault: str, tables: Tables, size: int, discount: float, context: Context, token: int
) -> float:
    """Return the Kneser-Ney probability, computed with the mistake that has this tag, if any."""
    shorter = context[:-1] if fault == "wrong_end_dropped" else context[1:]
    floor = 0 if fault == "no_uniform_floor" else 1 / (len(tables[()]) if fault == "wrong_size" else size)
    lower = _probability(fault, tables, size, discount, shorter, token) if context else floor
    if not (row := tables.get(context)):
        return {"unseen_context_zero": 0, "unseen_context_uniform": 1 / size}.get(fault, lower)
    count = row.get(token, 0)
    total = sum(row.values())
    kept = max(count - discount, 0)
    saved = discount * len(row)
    numerators = {
        "negative_count": count - discount + saved * lower,
        "not_discounted": count + saved * lower,
        "wrong_backoff_weight": kept + discount * lower,
        "weight_not_divided": kept + saved * lower * total,
        "backs_off_only": kept or saved * lower,
        "unigram_not_smoothed": kept + saved * lower if context else count,
    }
    return numerators.get(fault, kept + saved * lower) / total


def _show(tables: Tables, size: int, discount: float, context: Context, token: int) -> str:
    rows = {context[i:]: dict(tables.get(context[i:], {})) for i in range(len(context) + 1)}
    return (
        f"token {token} after {context}, with {size} tokens, a discount of {discount} and the tables {rows}"
    )


def _probe_model(trial: Trial) -> None:
    def ask(tables: Tables, size: int, discount: float, context: Context, token: int) -> Any:
        model = trial.answer(tables, size, discount)
        model.chance(context, (token + 1) % size)  # an earlier query must not affect a later one
        return model.chance(context, token)

    model = trial.guarded(trial.answer, ({(): Counter([1, 2])}, 3, 0.5), "Building it")
    if not callable(getattr(model, "chance", None)):
        raise FEEDBACK.failure("wrong_signature", signature=trial.signature)
    trial.call(model.chance, (), 1)
    text = [1, 2, 3, 4, 1, 2, 3, 5, 2, 3, 4, 1, 2, 0, 5, 2, 3, 1, 3]
    contexts = [(), (2,), (2, 3), (4, 3), (3, 8), (8, 2), (1, 2, 3), (0, 2, 3)]
    cases = []
    for order, size, discount in ((3, 9, 0.75), (4, 11, 0.4)):
        tables = {context: Counter(row) for context, row in count_tables(text, order).items()}
        cases += [
            (tables, size, discount, c, token) for c in contexts if len(c) < order for token in (3, 4, 7)
        ]
    reference = partial(_probability, "")
    mistakes = SMOOTHING.mistakes(**{tag: partial(_probability, tag) for tag in SMOOTHING.messages})
    mistakes += FEEDBACK.mistakes(
        discount_ignored=lambda tables, size, _, *query: reference(tables, size, 0.75, *query),
        not_chances=lambda *case: math.log(reference(*case)),
    )
    Cases(cases, mistakes, tolerance=1e-4, returns="the probability", show=_show)(trial, reference, ask)


def bits_per_byte(losses: Sequence[float], text: str) -> float:
    return math.fsum(losses) / (math.log(2) * len(text.encode()))


BITS_CASES = Cases(
    [([2.0, 0.5], "hello"), ([1.5, 4.0, 0.25], " café €5\n"), ([3.0] * 400, "naïve " * 150)],
    FEEDBACK.mistakes(
        nats_not_bits=lambda *case: bits_per_byte(*case) * math.log(2),
        nats_not_bits__inverted=lambda *case: bits_per_byte(*case) * math.log(2) ** 2,
        per_character=lambda losses, text: sum(losses) / math.log(2) / len(text),
        per_token=lambda losses, text: sum(losses) / math.log(2) / len(losses),
        mean_not_sum=lambda losses, text: bits_per_byte(losses, text) / len(losses),
        wrong_sign=lambda *case: -bits_per_byte(*case),
    ),
    tolerance=5e-4,
)

TABLES = Exercise(
    "kneser-ney-counts", "function (ids, order) -> {context: {token: count}}", count_tables, TABLE_CASES
)
KNESER_NEY = Exercise(
    "kneser-ney", "class (tables, size, discount) with chance(context, token)", KneserNey, _probe_model
)
BITS = Exercise("bits-per-byte", "function (losses, text) -> number", bits_per_byte, BITS_CASES)
