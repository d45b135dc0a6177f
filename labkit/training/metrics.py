"""Translation scores. Each comes with the words that name its protocol."""

from collections.abc import Sequence
from typing import NamedTuple

from labkit.compat import torchtext_module
from labkit.data.text import tokenise


class Bleu(NamedTuple):
    score: float  # 0 to 100
    protocol: str


def original_bleu(hypotheses: Sequence[str], references: Sequence[str]) -> Bleu:
    """The original assignments' score."""
    _require_pairs(hypotheses, references)
    bleu_score = torchtext_module("data.metrics").bleu_score
    score = bleu_score([tokenise(text) for text in hypotheses], [[tokenise(text)] for text in references])
    return Bleu(100 * score, "torchtext's corpus BLEU-4 on lowercased tokens, untouched references")


def sacre_bleu(hypotheses: Sequence[str], references: Sequence[str]) -> Bleu:
    """The score that papers compare: cased, detokenised text, which sacreBLEU splits for itself."""
    from sacrebleu import BLEU

    _require_pairs(hypotheses, references)
    metric = BLEU()
    score = metric.corpus_score(hypotheses, [references]).score
    signature = str(metric.get_signature()).partition("|version")[0]
    return Bleu(score, f"sacreBLEU on cased, detokenised text, untouched references ({signature})")


def _require_pairs(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    if len(hypotheses) != len(references) or not references:
        raise ValueError(f"Got {len(hypotheses)} translations for {len(references)} references.")
