"""The exercises `tag-histogram`, `majority-baseline` and `lookup-baseline`, which only count."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.lab1.tagging_accuracy import Tagged, Tagger
from labkit_exercises.shared.feedback import Feedback, wrong_return

FEEDBACK = Feedback(
    counts_words="You count the words, not the tags. Which half of each pair is the tag?",
    counts_types="You count each word once, however often it occurs.",
    off_by_one="Each count is one too low. What value does a count start from?",
    not_sorted="The counts are right, but each tag should be listed once, with the most common first.",
    wrong_shape="For {batch}, your tagger returned {tags!r:.80}. It should return a list of tags for each sentence.",
    not_commonest="That is not the most common tag in training. What do you count, and which count do you choose?",
    case_mismatch="Your tags do not follow `key`. Do you apply it, and nothing else, both to count and to look up?",
    fallback_ignored="That word does not occur in training. Which tag does `fallback` give it?",
)


def _tagged(*sentences: str) -> Tagged:
    return [[(word, tag) for word, tag in (pair.split("/") for pair in text.split())] for text in sentences]


# A word's most common tag is never tied, and is neither its first nor its last.
TRAIN = _tagged(
    "run/ADJ Back/ADP the/DET",
    "back/NOUN run/VERB run/VERB run/VERB Back/PROPN",
    "back/ADV back/ADV back/ADV the/DET run/VERB run/VERB run/VERB",
    "Back/PROPN back/ADJ the/DET run/NOUN Back/NOUN",
)
KNOWN_WORDS = [["run", "Back", "back"], ["the"]]
WORDS = [["run", "Back", "zebra", "back"], ["Quickly"], ["the", "RUN"]]


def _pairs(sentences: Tagged) -> list[tuple[str, str]]:
    return [pair for sentence in sentences for pair in sentence]


def _swapped(sentences: Tagged) -> Tagged:
    return [[(tag, word) for word, tag in _pairs(sentences)]]


def tag_histogram(sentences: Tagged) -> list[tuple[str, int]]:
    return Counter(tag for _, tag in _pairs(sentences)).most_common()


def _counts(sentences: Tagged) -> dict[str, int]:
    return dict(tag_histogram(sentences))


def _read_histogram(result: Any, sentences: Tagged) -> dict[str, int]:
    if not isinstance(result, Sequence):
        raise wrong_return(result, "a list of (tag, count) pairs")
    if dict(result) == _counts(sentences) and [n for _, n in result] != list(_counts(sentences).values()):
        raise FEEDBACK.failure("not_sorted")
    return dict(result)


def _probe_histogram(trial: Trial) -> None:
    mistakes = FEEDBACK.mistakes(
        counts_words=lambda sentences: _counts(_swapped(sentences)),
        counts_types=lambda sentences: _counts([list(set(_pairs(sentences)))]),
        off_by_one=lambda sentences: {tag: n - 1 for tag, n in tag_histogram(sentences)},
    )
    Cases([TRAIN], mistakes, returns="counts", read=_read_histogram)(trial, _counts)


def _compare_taggers(
    trial: Trial, key: str, cases: list[Any], batch: list[list[str]], **wrong: Callable
) -> None:
    """Compare the tags that the answer's and the reference's taggers give to a batch, unless a fault is known."""

    def read(tagger: Any, *case: Any) -> Any:
        if not callable(tagger):
            raise wrong_return(tagger, "a function that tags a batch")
        tags = trial.call(tagger, batch)
        rows = tags if isinstance(tags, Sequence) else ()
        if [isinstance(row, list | tuple) and len(row) for row in rows] != list(map(len, batch)):
            raise FEEDBACK.failure("wrong_shape", batch=batch, tags=tags)
        if not all(isinstance(tag, str) for row in rows for tag in row):
            raise wrong_return(rows[0], "only the tags of each sentence")
        return tags

    def applied(make_tagger: Callable) -> Callable:
        return lambda *case: make_tagger(*case)(batch)

    if not trial.mistaken:
        mistakes = FEEDBACK.mistakes(**{tag: applied(formula) for tag, formula in wrong.items()})
        probe = Cases(cases, mistakes, returns="tags", read=read, show=lambda *_: f"the batch {batch}")
        probe(trial, applied(trial.reference))
        FEEDBACK.explain(trial, key)


def majority_tagger(sentences: Tagged) -> Tagger:
    most_common = tag_histogram(sentences)[0][0]
    return lambda batch: [[most_common] * len(words) for words in batch]


def _probe_majority(trial: Trial) -> None:
    cases = [TRAIN, _tagged("a/X b/ADV", "c/ADV d/ADV a/SYM f/X")]
    mistakes = {"counts_words": lambda sentences: majority_tagger(_swapped(sentences))}
    _compare_taggers(trial, "not_commonest", cases, WORDS, **mistakes)


def lookup_tagger(sentences: Tagged, key: Callable[[str], Hashable], fallback: Tagger) -> Tagger:
    counts: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for word, tag in _pairs(sentences):
        counts[key(word)][tag] += 1
    best = {entry: tags.most_common(1)[0][0] for entry, tags in counts.items()}
    return lambda batch: [
        [best.get(key(word), guess) for word, guess in zip(words, guesses, strict=True)]
        for words, guesses in zip(batch, fallback(batch), strict=True)
    ]


def _probe_lookup(trial: Trial) -> None:
    def fallback(batch: list[list[str]]) -> list[list[str]]:
        return [["INTJ" if word.istitle() else "X" for word in words] for words in batch]

    cases = [(TRAIN, key, fallback) for key in (str, str.upper, len)]
    lowercased = lookup_tagger(TRAIN, str.lower, fallback)
    _compare_taggers(trial, "not_commonest", cases[:1], KNOWN_WORDS, case_mismatch=lambda *_: lowercased)
    _compare_taggers(trial, "fallback_ignored", cases[:1], WORDS)
    _compare_taggers(trial, "case_mismatch", cases[1:], WORDS)


HISTOGRAM = Exercise(
    "tag-histogram", "function (sentences) -> a list of (tag, count)", tag_histogram, _probe_histogram
)
MAJORITY = Exercise("majority-baseline", "function (sentences) -> a tagger", majority_tagger, _probe_majority)
LOOKUP = Exercise(
    "lookup-baseline", "function (sentences, key, fallback) -> a tagger", lookup_tagger, _probe_lookup
)
