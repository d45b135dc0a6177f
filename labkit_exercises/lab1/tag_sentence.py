"""The exercise `tag-sentence`: tokenize raw text as the treebank does, and tag it."""

import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback, wrong_return

FEEDBACK = Feedback(
    not_a_batch="You gave model.tag a string for a sentence. It takes a list of sentences, each a list of words.",
    results_swapped="Your pairs hold the tag first. The word should come first, and then its tag.",
    case_mismatch="You change the case of the words, which is the tagger's best clue to a proper noun.",
    no_context="The words are right, but they were not tagged together as one sentence.",
    wrong_values="Split at any run of spaces.",
    punctuation_attached="Each punctuation mark in the list should be a token of its own.",
    ending_attached="The endings n't and 's should be tokens of their own.",
)
SENTENCES = {
    "wrong_values": "Old dogs  sleep",
    "punctuation_attached": "Well, why? Look: it rains; run! Stop.",
    "ending_attached": "Kim's dog doesn't bark",
}


def _tokenize(sentence: str) -> list[str]:
    return re.sub(r"(n't\b|'s\b|[.,!?;:])", r" \1 ", sentence).split()


def tag_sentence(sentence: str, model: Any) -> list[tuple[str, str]]:
    words = _tokenize(sentence)
    return list(zip(words, model.tag([words])[0], strict=True))


def _tag(batch: list[list[str]]) -> list[list[str]]:
    """Give each word a tag that shows what the tagger was given."""
    if any(isinstance(words, str) for words in batch):
        raise FEEDBACK.failure("not_a_batch")
    return [[f"{word} {index} of {len(words)}" for index, word in enumerate(words)] for words in batch]


def _read(result: Any, sentence: str, model: Any) -> list[str]:
    """Return the words, after checking that their tags came from one call of the tagger."""
    pairs: Sequence[Any] = result if isinstance(result, Sequence) else [None]
    if not all(isinstance(pair, tuple | list) and list(map(type, pair)) == [str, str] for pair in pairs):
        raise wrong_return(result, "a list of (word, tag) pairs")
    words = [word for word, _ in pairs]
    tags = [tag for _, tag in pairs]
    (expected,) = _tag([_tokenize(sentence)])
    if tags == _tokenize(sentence):
        raise FEEDBACK.failure("results_swapped")
    if tags != expected and str(tags).lower() == str(expected).lower():
        raise FEEDBACK.failure("case_mismatch")
    if tags != expected and words == _tokenize(sentence):
        raise FEEDBACK.failure("no_context")
    return words


def _probe(trial: Trial) -> None:
    for key, sentence in SENTENCES.items():
        case = sentence, SimpleNamespace(tag=_tag)
        probe = Cases([case], returns="words", read=_read, show=lambda text, _: repr(text))
        if not probe(trial, lambda text, _: _tokenize(text)):
            return FEEDBACK.explain(trial, key)


SENTENCE = Exercise(
    "tag-sentence", "function (sentence, model) -> a list of (word, tag)", tag_sentence, _probe
)
