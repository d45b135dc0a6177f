"""The exercises `corpus-bleu` and `honest-bleu`: the BLEU metric, and an evaluation that does not inflate it."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from labkit.checks import Cases, Exercise, Trial
from labkit.data.text import Words, tokenise
from labkit.training.metrics import original_bleu
from labkit_exercises.shared.feedback import Feedback, first

Sentences = Sequence[Sequence[str]]
PAIRS = [("one", "Le zèbre dort."), ("two", "Le chat, lui, dort."), ("three", "Chat !")]
BEAM, SCORE = 3, 37.5

FEEDBACK = Feedback(
    off_spec=["argument_ignored__beam"],
    sentence_mean="You average the sentences' scores. Pool the counts over the corpus first.",
    bleu2="You stop at bigrams. BLEU goes up to 4-grams.",
    bleu3="You stop at 3-grams. Where does your range end?",
    not_clipped="Repeating a right word earns a match each time.",
    no_brevity_penalty="A short translation loses nothing.",
    brevity_bonus="A translation that is too long gains a bonus.",
    corpus_as_one_sentence="Your n-grams span sentences.",
    not_per_cent="Use a scale of 0 to 100, not 0 to 1.",
    argument_order="You give bleu the references first.",
    teacher_forced_bleu="Your hypotheses come from teacher forcing, but a user has no reference.",
    cut_to_reference="Each hypothesis is cut to its reference's length, which a user never knows.",
    wrong_hypotheses="You score {hypotheses}, but the translations' tokens are {translations}.",
    unk_references="Rare words in your references became <unk>, so predicting <unk> earns matches.",
    wrong_references="You score against {references}, but the references' tokens are {targets}.",
    argument_ignored="You never call the `bleu` that you are given.",
    sentence_mean__calls="You call bleu more than once. Corpus BLEU is one call on all the sentences.",
    not_tokenised="You give bleu strings, so it counts characters. It takes lists of tokens.",
    argument_ignored__beam="The beam width does not reach translate.",
)


def corpus_bleu(hypotheses: Sentences, references: Sentences) -> float:
    return _bleu(hypotheses, references)


def _ngrams(sentence: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(sentence[i : i + n]) for i in range(len(sentence) - n + 1))


def _bleu(
    hypotheses: Sentences,
    references: Sentences,
    order: int = 4,
    clip: bool = True,
    log_penalty: Callable[[float], float] = lambda shortfall: min(shortfall, 0),
) -> float:
    log_precisions = []
    for n in range(1, order + 1):
        matched = total = 0
        for hypothesis, reference in zip(hypotheses, references, strict=True):
            found, wanted = _ngrams(hypothesis, n), _ngrams(reference, n)
            matched += (found & wanted).total() if clip else sum(found[ngram] for ngram in wanted)
            total += found.total()
        if not matched:
            return 0.0
        log_precisions.append(math.log(matched / total))
    shortfall = 1 - sum(map(len, references)) / sum(map(len, hypotheses))
    return 100 * math.exp(log_penalty(shortfall) + statistics.fmean(log_precisions))


MISTAKES = FEEDBACK.mistakes(
    sentence_mean=lambda h, r: statistics.fmean(_bleu([a], [b]) for a, b in zip(h, r, strict=True)),
    bleu2=partial(_bleu, order=2),
    bleu3=partial(_bleu, order=3),
    not_clipped=partial(_bleu, clip=False),
    no_brevity_penalty=partial(_bleu, log_penalty=lambda _: 0),
    brevity_bonus=partial(_bleu, log_penalty=float),
    corpus_as_one_sentence=lambda h, r: _bleu([sum(h, [])], [sum(r, [])]),
    not_per_cent=lambda h, r: _bleu(h, r) / 100,
)


def _probe_bleu(trial: Trial) -> None:
    # Each corpus is its hypotheses and its references, with a letter for a token and a space between sentences.
    ordinary = [
        ("abcde", "abcdfg"),
        ("abcd eeefghi jk", "abcd efghxiyzw jlm"),
        ("abcdabcdx yzwvu", "abcd yzwvt"),
        ("abcdabae", "abcdabf"),
    ]
    for corpora in (ordinary, [("ab", "ab"), ("", "a"), ("abxcd", "abycd")]):
        cases = [tuple(list(map(list, side.split(" "))) for side in corpus) for corpus in corpora]
        if not Cases(cases, MISTAKES, returns="BLEU", show="hypotheses {} and references {}".format)(trial):
            return


def honest_bleu(
    translator: Any, pairs: Sequence[tuple[str, str]], bleu: Callable[..., float], beam: int
) -> float:
    translations = translator.translate([source for source, _ in pairs], beam=beam)
    return bleu(list(map(tokenise, translations)), [tokenise(target) for _, target in pairs])


class _Translator:
    """A translator whose output shows which of its methods produced it."""

    def __init__(self) -> None:
        self.source = self.target = Words(["le chat dort ."], min_count=1)
        self.beams: set[int] = set()

    def translate(self, sentences: Sequence[str], beam: int = 1, length_penalty: float = 1.0) -> list[str]:
        self.beams.add(beam)
        return [f"Le chat dort, dort, dort {sentence}." for sentence in sentences]

    def teacher_forced(self, pairs: Sequence[tuple[str, str]]) -> list[list[str]]:
        return [["forcé"] * len(tokenise(target)) for _, target in pairs]


def _check_sentences(trial: Trial, hypotheses: Sentences, references: Sentences) -> None:
    """Check the token lists that the answer gave to `bleu`."""
    translations = [tokenise(text) for text in _Translator().translate([source for source, _ in PAIRS])]
    targets = [tokenise(target) for _, target in PAIRS]
    if (hypotheses, references) == (targets, translations):
        raise FEEDBACK.failure("argument_order")
    cut = [tokens[: len(target)] for tokens, target in zip(translations, targets, strict=True)]
    key = first(
        teacher_forced_bleu=any("forcé" in tokens for tokens in hypotheses),
        cut_to_reference=hypotheses == cut,
        wrong_hypotheses=hypotheses != translations,
    )
    FEEDBACK.report(trial, key, hypotheses=hypotheses, translations=translations)
    has_unknown = any(token in ("<unk>", "unk") for tokens in references for token in tokens)
    key = first(unk_references=has_unknown, wrong_references=references != targets)
    FEEDBACK.report(trial, key, references=references, targets=targets)


def _probe_evaluation(trial: Trial) -> None:
    translator = _Translator()
    calls = []

    def bleu(hypotheses: Sentences, references: Sentences) -> float:
        calls.append((list(hypotheses), list(references)))
        return SCORE

    score = trial.call(trial.answer, translator, PAIRS, bleu, BEAM)
    if not calls:
        raise FEEDBACK.failure("argument_ignored")
    if len(calls) > 1:
        FEEDBACK.report(trial, "sentence_mean__calls")
    hypotheses, references = ([sentence for call in calls for sentence in call[side]] for side in (0, 1))
    if any(isinstance(sentence, str) for sentence in hypotheses + references):
        raise FEEDBACK.failure("not_tokenised")
    _check_sentences(trial, list(map(list, hypotheses)), list(map(list, references)))
    if translator.beams - {BEAM}:
        FEEDBACK.report(trial, "argument_ignored__beam")
    Cases([()], returns="your result", show=lambda: f"a BLEU of {SCORE}")(trial, lambda: SCORE, lambda: score)


BLEU = Exercise(
    "corpus-bleu", "function (hypotheses, references) -> 0 to 100", corpus_bleu, _probe_bleu, (original_bleu,)
)
EVALUATION = Exercise(
    "honest-bleu", "function (translator, pairs, bleu, beam) -> a number", honest_bleu, _probe_evaluation
)
