"""A network together with its vocabularies: text in, text out."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from labkit.data.batching import Batches
from labkit.data.text import BOS, EOS, MOST_TOKENS, PAD, SPECIALS, Vocabulary
from labkit.models.seq2seq import Seq2Seq
from labkit.settings import LabkitError
from labkit.training.beam_search import search
from labkit.training.loop import device_of, evaluating

SEARCH_TOKENS = 6000  # source tokens times hypotheses, in one batch of a search


@dataclass(frozen=True)
class AttentionMap:
    """One sentence's attention `weights`, (layer, head, query, key), with the tokens that label both axes.

    >>> example = training.AttentionMap(torch.eye(2)[None, None], queries=["a", "dog"], keys=["ein", "Hund"])
    """

    weights: Tensor
    queries: list[str]
    keys: list[str]


def by_word(
    layers: Sequence[Tensor], queries: list[tuple[str, int]], keys: list[tuple[str, int]]
) -> AttentionMap:
    """Merge subwords into words, given as (word, number of pieces): sum over keys, and average over queries."""
    pieces = torch.cat(list(layers)).float().cpu()
    rows = torch.stack([each.mean(2) for each in pieces.split([count for _, count in queries], 2)], 2)
    weights = torch.stack([each.sum(3) for each in rows.split([count for _, count in keys], 3)], 3)
    return AttentionMap(weights, [word for word, _ in queries], [word for word, _ in keys])


@dataclass(frozen=True, repr=False)
class Translator:
    """A `model` together with its `source` and `target` vocabularies, which translates text to text.

    >>> german, english = data.Vocabulary(["ein hund"]), data.Vocabulary(["a dog"])
    >>> translator = training.Translator(models.Transformer(german, english, width=8), german, english)
    >>> (translation,) = translator.translate(["ein hund"], beam=2)
    >>> translator.attention("ein hund", target="a dog").queries
    ['a', 'dog', '</s>']
    """

    model: Seq2Seq
    source: Vocabulary
    target: Vocabulary
    beam: int = 1  # the default beam size of `translate`
    length_penalty: float = 1.0

    def batches(
        self,
        pairs: Iterable[tuple[str, str]],
        size: int | None = None,
        tokens: int | None = None,
        by_length: bool = True,
    ) -> Batches:
        """Encode text `pairs` as `Batches` of (source ids, target ids), each ending in the end token."""
        examples = [(_encode(self.source, source), _encode(self.target, target)) for source, target in pairs]
        return Batches(examples, size, tokens, 0 if self.model.takes_padding else 1, by_length)

    def translate(
        self,
        sentences: Sequence[str],
        beam: int | None = None,
        length_penalty: float | None = None,
        *,
        search: Callable[[Seq2Seq, Tensor, int, float], list[list[int]]] = search,
    ) -> list[str]:
        """Translate `sentences`, keeping their order. A sentence with no tokens translates to ""."""
        if isinstance(sentences, str):
            raise TypeError("translate takes a list of sentences: put this one in square brackets.")
        beam = self.beam if beam is None else beam
        length_penalty = self.length_penalty if length_penalty is None else length_penalty
        translations = [""] * len(sentences)
        encoded = (_encode(self.source, sentence) for sentence in sentences)
        examples = [(ids, i) for i, ids in enumerate(encoded) if len(ids) > 1]
        if examples:
            unpadded = 0 if self.model.takes_padding else 1
            tokens = max(1, SEARCH_TOKENS // max(beam, 1))
            for source, indices in Batches(examples, tokens=tokens, unpadded=unpadded):
                found = search(self.model, source.to(device_of(self.model)), beam, length_penalty)
                for index, ids in zip(indices.tolist(), found, strict=True):
                    translations[index] = self.target.decode(ids)
        return translations

    def teacher_forced(self, pairs: Sequence[tuple[str, str]]) -> list[list[str]]:
        """Predict each reference token from the true tokens before it. The result is not a translation."""
        predictions: list[list[str]] = [[] for _ in pairs]
        batches = self.batches(pairs, tokens=2000)
        with evaluating(self.model):
            for indices, (source, target) in zip(batches.groups, batches, strict=True):
                features, _ = self.model(source.to(device_of(self.model)), target.to(device_of(self.model)))
                best = self.model.target_embedding.logits(features).max(-1).indices.tolist()
                for index, row, length in zip(indices, best, (target != PAD).sum(1).tolist(), strict=True):
                    predictions[index] = [self.target.tokens[token] for token in row[: length - 1]]
        return predictions

    def attentions(
        self, sentence: str, beam: int | None = None, target: str | None = None
    ) -> dict[str, AttentionMap]:
        """Return the attention maps for translating `sentence`, by kind: "cross", "encoder" or "decoder".

        A row of the cross or decoder map is labelled by the token being generated. With a `target`, the model is
        teacher-forced to generate that text.
        """
        source = torch.tensor([_encode(self.source, sentence)], device=device_of(self.model))
        if source.size(1) == 1:
            raise LabkitError("The sentence is empty, so there is nothing to attend to.")
        options = self.beam if beam is None else beam, self.length_penalty
        ids = [*(self.target.encode(target) if target else search(self.model, source, *options)[0]), EOS]
        with evaluating(self.model):
            _, maps = self.model(source, source.new_tensor([ids]))
        if not maps:
            raise LabkitError("This model has no attention.")
        tokens = self.source.split(unicodedata.normalize("NFC", sentence))
        labels = [token if token in self.source else f"{token} (unknown)" for token in tokens]
        written = [self.target.tokens[index] for index in ids]
        sources = self.source.words([*labels, SPECIALS[EOS]])
        outputs = self.target.words(written)
        inputs = self.target.words([SPECIALS[BOS], *written[:-1]])
        axes = {"cross": (outputs, sources), "encoder": (sources, sources), "decoder": (outputs, inputs)}
        return {kind: by_word(maps[kind], *axes[kind]) for kind in axes if kind in maps}

    def attention(
        self, sentence: str, kind: str = "cross", beam: int | None = None, target: str | None = None
    ) -> AttentionMap:
        """Return one `kind` of the `attentions`."""
        found = self.attentions(sentence, beam, target)
        if kind not in found:
            raise LabkitError(f"This model has no {kind} attention; it has {', '.join(found)}.")
        return found[kind]


def _encode(vocabulary: Vocabulary, sentence: str) -> list[int]:
    ids = vocabulary.encode(unicodedata.normalize("NFC", sentence))
    if len(ids) > MOST_TOKENS:
        raise LabkitError(
            f"The text that starts {sentence[:40]!r} has {len(ids):,} tokens, where the limit is "
            f"{MOST_TOKENS:,}. Split it into sentences."
        )
    return [*ids, EOS]
