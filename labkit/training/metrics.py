"""Translation metrics. Each BLEU score comes with a description of how it was computed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from labkit.data.batching import Batches
from labkit.data.text import tokenise
from labkit.data.tokens.scripts import composed, sacre_tokeniser
from labkit.settings import LabkitError
from labkit.support import sheets
from labkit.support.optional_imports import torchtext_module
from labkit.training.loop import evaluate
from labkit.training.translator import Translator


class Bleu(NamedTuple):
    score: float  # 0 to 100
    protocol: str


def original_bleu(hypotheses: Sequence[str], references: Sequence[str]) -> Bleu:
    """Score `hypotheses` against `references` with torchtext's BLEU-4 on lowercased tokens, from 0 to 100.

    >>> training.original_bleu(["A dog runs home."], ["a dog runs home ."]).score
    100.0
    """
    _require_pairs(hypotheses, references)
    bleu_score = torchtext_module("data.metrics").bleu_score
    score = bleu_score([tokenise(text) for text in hypotheses], [[tokenise(text)] for text in references])
    unit = "" if sacre_tokeniser(references) == "13a" else " (characters, where the script has no spaces)"
    return Bleu(100 * score, f"torchtext's corpus BLEU-4 on lowercased tokens{unit}, untouched references")


def sacre_metric(references: Sequence[str], tokenize: str | None = None, **options: Any) -> Any:
    """Return sacreBLEU's `BLEU(**options)`, with the tokenizer `tokenize` or one that suits the `references`.

    >>> training.sacre_metric(["A dog runs."]).tokenizer("A dog runs.")
    'A dog runs .'
    """
    from sacrebleu import BLEU

    if tokenize and tokenize not in BLEU.TOKENIZERS:
        raise LabkitError(
            f"sacreBLEU has no tokeniser {tokenize!r}; choose from {', '.join(BLEU.TOKENIZERS)}."
        )
    try:
        return BLEU(tokenize=tokenize or sacre_tokeniser(references), **options)
    except (RuntimeError, ImportError) as error:  # it names the package that the tokeniser needs
        raise LabkitError(" ".join(str(error).split())) from None


def sacre_bleu(hypotheses: Sequence[str], references: Sequence[str], tokenize: str | None = None) -> Bleu:
    """Score `hypotheses` against `references` as papers do: with sacreBLEU, on cased, detokenized text.

    >>> round(training.sacre_bleu(["A dog runs home."], ["A dog runs home."]).score)
    100
    """
    _require_pairs(hypotheses, references)
    metric = sacre_metric(references, tokenize)
    score = metric.corpus_score(list(map(composed, hypotheses)), [list(map(composed, references))]).score
    signature = str(metric.get_signature()).partition("|version")[0]
    return Bleu(score, f"sacreBLEU on cased, detokenised text, untouched references ({signature})")


def write_translations(
    path: Path, pairs: Sequence[tuple[str, str]], translations: Sequence[str], tokenize: str | None = None
) -> None:
    """Write a CSV file of (source, reference) `pairs`, their `translations` and each one's smoothed sentence BLEU.

    >>> training.write_translations(Path("out.csv"), [("ein Hund", "a dog")], ["the dog"])
    """
    references = [reference for _, reference in pairs]
    metric = sacre_metric(references, tokenize, lowercase=True, effective_order=True)
    rows = []
    for (source, reference), text in zip(pairs, translations, strict=True):
        bleu = metric.sentence_score(composed(text), [composed(reference)]).score
        rows.append((source, reference, text, round(bleu, 1)))
    sheets.write(path, ["source", "reference", "translation", "sentence_bleu"], rows)


def word_scores(translator: Translator, pairs: Sequence[tuple[str, str]], size: int = 64) -> dict[str, float]:
    """Return lab 2's metrics for the word `pairs`: loss per token, bucket mean, and percentage of words right.

    The bucket mean averages over batches of up to `size` words that share their source and target lengths.

    >>> letters = data.Characters(["pig", "igpay"])
    >>> translator = training.Translator(models.Transformer(letters, letters, width=8), letters, letters)
    >>> scores = training.word_scores(translator, [("pig", "igpay")])
    """
    score = evaluate(translator.model, Batches(translator.batches(pairs).examples, size, unpadded=2))
    written = translator.translate([source for source, _ in pairs])
    right = sum(word == target for word, (_, target) in zip(written, pairs, strict=True))
    return {
        "loss per token": score.loss,
        "bucket mean": score.batch_mean,
        "words right %": 100 * right / len(pairs),
    }


def _require_pairs(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    if len(hypotheses) != len(references) or not references:
        raise ValueError(f"Got {len(hypotheses)} translations for {len(references)} references.")
