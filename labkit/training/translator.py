"""A network together with its vocabularies: text in, text out."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from labkit.data.batching import Batches
from labkit.data.text import EOS, PAD, SPECIALS, Vocabulary
from labkit.models.seq2seq import Seq2Seq
from labkit.settings import LabkitError
from labkit.training.decoding import search
from labkit.training.loop import device_of, evaluating


@dataclass(frozen=True)
class Attention:
    """One sentence's weights, (layer, head, query, key), with the tokens on both axes."""

    weights: Tensor
    queries: list[str]
    keys: list[str]


@dataclass(frozen=True, repr=False)
class Translator:
    model: Seq2Seq
    source: Vocabulary
    target: Vocabulary

    def batches(
        self, pairs: Iterable[tuple[str, str]], size: int | None = None, tokens: int | None = None
    ) -> Batches:
        """Batches of (source ids, target ids), each closed by the end token."""
        examples = [(self._ids(source), [*self.target.encode(target), EOS]) for source, target in pairs]
        return Batches(examples, size, tokens, unpadded=0 if self.model.takes_padding else 1)

    def translate(self, sentences: Sequence[str], beam: int = 1, length_penalty: float = 1.0) -> list[str]:
        """Translations in the order given. A sentence with no tokens translates to ""."""
        if isinstance(sentences, str):
            raise TypeError("translate takes a list of sentences: put this one in square brackets.")
        translations = [""] * len(sentences)
        examples = [(ids, i) for i, ids in enumerate(map(self._ids, sentences)) if len(ids) > 1]
        if examples:
            unpadded = 0 if self.model.takes_padding else 1
            for source, places in Batches(examples, tokens=max(1, 6000 // max(beam, 1)), unpadded=unpadded):
                found = search(self.model, source.to(device_of(self.model)), beam, length_penalty)
                for place, ids in zip(places.tolist(), found, strict=True):
                    translations[place] = self.target.decode(ids)
        return translations

    def teacher_forced(self, pairs: Sequence[tuple[str, str]]) -> list[list[str]]:
        """The likeliest token at each position of each reference, given its true tokens before. Not a translation."""
        guesses: list[list[str]] = [[] for _ in pairs]
        batches = self.batches(pairs, tokens=2000)
        with evaluating(self.model):
            for places, (source, target) in zip(batches.groups, batches, strict=True):
                features, _ = self.model(source.to(device_of(self.model)), target.to(device_of(self.model)))
                best = self.model.target_embedding.logits(features).max(-1).indices.tolist()
                for place, row, length in zip(places, best, (target != PAD).sum(1).tolist(), strict=True):
                    guesses[place] = [self.target.tokens[index] for index in row[: length - 1]]
        return guesses

    def attentions(self, sentence: str, beam: int = 1, target: str | None = None) -> dict[str, Attention]:
        """Where the model looks while it translates, by kind: "cross", "encoder" or "decoder".

        A row of the cross or decoder map is labelled by the token that is being written. Given a `target`, the
        model is made to write that, as in training.
        """
        source = torch.tensor([self._ids(sentence)], device=device_of(self.model))
        if source.size(1) == 1:
            raise LabkitError("The sentence is empty, so there is nothing to attend to.")
        ids = [*(self.target.encode(target) if target else search(self.model, source, beam)[0]), EOS]
        with evaluating(self.model):
            _, maps = self.model(source, source.new_tensor([ids]))
        if not maps:
            raise LabkitError("This model has no attention.")
        tokens = self.source.split(unicodedata.normalize("NFC", sentence))
        read = [token if token in self.source else f"{token} (unknown)" for token in tokens] + [SPECIALS[EOS]]
        wrote = [self.target.tokens[index] for index in ids]
        axes = {"cross": (wrote, read), "encoder": (read, read), "decoder": (wrote, ["<s>", *wrote[:-1]])}
        return {kind: Attention(torch.cat(maps[kind]).cpu(), *axes[kind]) for kind in axes if kind in maps}

    def attention(
        self, sentence: str, kind: str = "cross", beam: int = 1, target: str | None = None
    ) -> Attention:
        """One of the `attentions`."""
        found = self.attentions(sentence, beam, target)
        if kind not in found:
            raise LabkitError(f"This model has no {kind} attention; it has {', '.join(found)}.")
        return found[kind]

    def _ids(self, sentence: str) -> list[int]:
        return [*self.source.encode(unicodedata.normalize("NFC", sentence)), EOS]
