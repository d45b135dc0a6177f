"""Beam search, first for one sentence and then for a batch. Greedy decoding is a beam of size one."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from labkit import fast
from labkit.data.text import BOS, EOS, PAD, UNK
from labkit.models.seq2seq import Seq2Seq, State
from labkit.training.loop import evaluating


@dataclass
class Finished:
    """The finished hypotheses for one source sentence, each with its length-normalized log-probability."""

    source_length: int
    length_penalty: float
    hypotheses: list[tuple[float, list[int]]] = field(default_factory=list)
    best_has_ended: bool = False  # whether the top of the beam has ever been a finished hypothesis

    def is_full_length(self, length: int) -> bool:
        return length >= 2 * self.source_length + 10

    def add(self, log_probability: float, ids: list[int], rank: int) -> None:
        score = log_probability / len(ids) ** self.length_penalty
        self.hypotheses.append((score, ids[:-1] if ids[-1] == EOS else ids))
        self.best_has_ended |= rank == 0

    def is_done(self, length: int, beam: int) -> bool:
        return self.is_full_length(length) or (self.best_has_ended and len(self.hypotheses) >= beam)

    def best(self) -> list[int]:
        return max(self.hypotheses)[1]


def next_log_probabilities(model: Seq2Seq, tokens: Tensor, state: State) -> tuple[Tensor, State]:
    """Feed in one token per row, (N, 1). Return the next token's log-probabilities (N, V) and the new state."""
    features, state, _ = model.decode(tokens, state)
    log_probabilities = model.target_embedding.logits(features[:, -1]).log_softmax(-1)
    log_probabilities[:, [PAD, UNK, BOS]] = -math.inf  # these are never generated
    return log_probabilities, state


def beam_search_one(model: Seq2Seq, source: Tensor, beam: int = 1, length_penalty: float = 1.0) -> list[int]:
    """Translate one sentence, `source` (S,), one hypothesis at a time. Read this version first."""
    finished = Finished(len(source), length_penalty)
    with evaluating(model):
        state, _ = model.start(source[None])
        hypotheses = [(0.0, [BOS], state)]
        length = 0
        while hypotheses and not finished.is_done(length, beam):
            length += 1

            # 1. Extend each hypothesis by its likeliest tokens: twice the beam, since some of them may end.
            candidates = []
            for score, ids, state in hypotheses:
                log_probabilities, state = next_log_probabilities(model, source.new_tensor([ids[-1:]]), state)
                for token in log_probabilities[0].argsort(descending=True)[: 2 * beam].tolist():
                    candidates.append((score + log_probabilities[0, token].item(), [*ids, token], state))
            candidates.sort(key=lambda candidate: candidate[0], reverse=True)

            # 2. Set aside the best candidates that have ended, and continue with the best of the others.
            for rank, (score, ids, _) in enumerate(candidates[:beam]):
                if ids[-1] == EOS or finished.is_full_length(length):
                    finished.add(score, ids[1:], rank)
            hypotheses = [(score, ids, state) for score, ids, state in candidates if ids[-1] != EOS][:beam]
    return finished.best()


def beam_search(
    model: Seq2Seq, source: Tensor, beam: int = 1, length_penalty: float = 1.0
) -> list[list[int]]:
    """Do what `beam_search_one` does for each row of `source` (B, S), with all the hypotheses in one batch."""
    if beam < 1:
        raise ValueError("The beam must be at least 1.")
    sentences = [Finished(length, length_penalty) for length in (source != PAD).sum(1).tolist()]
    active = sentences
    generated = torch.full_like(source[:, :1], BOS)  # (sentences x hypotheses, tokens so far)
    scores = torch.zeros(len(source), 1, device=source.device)  # (sentences, hypotheses)
    with evaluating(model):
        state, _ = model.start(source)
        while active:
            # 1. Extend each hypothesis by every token, and add that token's log-probability to its score.
            log_probabilities, state = next_log_probabilities(model, generated[:, -1:], state)
            vocabulary = log_probabilities.size(1)
            totals = log_probabilities.add_(scores.view(-1, 1)).view(len(active), -1)

            # 2. Take each sentence's best candidates, and find the row and the token of each.
            best, indices = fast.top_k(totals, min(2 * beam, totals.size(1)))  # (sentences, candidates)
            first_rows = scores.size(1) * torch.arange(len(active), device=source.device)
            parents = first_rows[:, None] + indices // vocabulary
            tokens = indices % vocabulary
            candidates = torch.cat([generated[parents], tokens[:, :, None]], dim=2)

            # 3. Set aside those that have ended.
            length = generated.size(1)
            full = torch.tensor([sentence.is_full_length(length) for sentence in active])
            ended = (tokens == EOS) | full[:, None].to(source.device)
            for row, rank in ended[:, :beam].nonzero().tolist():
                active[row].add(best[row, rank].item(), candidates[row, rank, 1:].tolist(), rank)

            # 4. Continue with the best of the others, each with its parent's state.
            unfinished = [row for row, sentence in enumerate(active) if not sentence.is_done(length, beam)]
            best = best.masked_fill(tokens == EOS, -math.inf)
            scores, ranks = best[unfinished].topk(min(beam, best.size(1)))
            kept = source.new_tensor(unfinished)[:, None], ranks
            generated = candidates[kept].flatten(0, 1)
            rows = parents[kept].flatten()
            state = {name: value.index_select(0, rows) for name, value in state.items()}
            active = [active[row] for row in unfinished]
    return [sentence.best() for sentence in sentences]


def search(model: Seq2Seq, source: Tensor, beam: int = 1, length_penalty: float = 1.0) -> list[list[int]]:
    """Translate each row of `source` (B, S) by beam search with a KV cache. Return ids, without the end token.

    Translations are ranked by log-probability / length ** length_penalty. A sentence is done once its best
    hypothesis has ended and `beam` have ended in all, or at twice its source's length plus ten tokens.

    >>> words = data.Vocabulary(["a b c"])
    >>> (ids,) = training.search(models.Transformer(words, words, width=8), torch.tensor([[4, 5, 3]]), beam=2)
    """
    with evaluating(model):
        return fast.with_cache(model, lambda cached: beam_search(cached, source, beam, length_penalty))
