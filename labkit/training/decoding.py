"""The one decoder search. Greedy decoding is a beam of one."""

import math

import torch
from torch import Tensor

from labkit.data.text import BOS, EOS, PAD, UNK
from labkit.models.seq2seq import Seq2Seq
from labkit.training.loop import evaluating


def search(model: Seq2Seq, source: Tensor, beam: int = 1, length_penalty: float = 1.0) -> list[list[int]]:
    """The best translation found for each row of `source`, as ids without the end token.

    Translations are ranked by log-probability / length ** length_penalty. A sentence is done once its
    likeliest continuation is the end token and `beam` translations have ended, or at twice its source's
    length plus ten. The unknown token is never written.
    """
    if beam < 1:
        raise ValueError("The beam must be at least 1.")
    limits = (2 * (source != PAD).sum(1) + 10).tolist()
    ended: list[list[tuple[float, list[int]]]] = [[] for _ in source]
    active, settled = list(range(len(source))), set()
    written = torch.full_like(source[:, :1], BOS)  # (sentences x hypotheses, tokens so far)
    scores = torch.zeros(len(source), 1, device=source.device)  # (sentences, hypotheses)
    with evaluating(model):
        state, _ = model.start(source)
        while active:
            length, width = written.size(1), scores.size(1)
            features, state, _ = model.decode(written[:, -1:], state)
            chances = model.target_embedding.logits(features[:, -1]).log_softmax(-1)
            chances[:, [PAD, UNK, BOS]] = -math.inf
            totals = (scores.view(-1, 1) + chances).view(len(active), -1)
            best, places = totals.topk(min(2 * beam, totals.size(1)))  # at most half can be end tokens
            first_rows = width * torch.arange(len(active), device=source.device)
            parents, tokens = first_rows[:, None] + places // chances.size(1), places % chances.size(1)

            out_of_room = torch.tensor([length >= limits[i] for i in active], device=source.device)
            for row, rank in ((tokens == EOS) | out_of_room[:, None])[:, :beam].nonzero().tolist():
                ids = [*written[parents[row, rank], 1:].tolist(), int(tokens[row, rank])]
                score = float(best[row, rank]) / length**length_penalty
                ended[active[row]].append((score, ids[:-1] if ids[-1] == EOS else ids))
                if rank == 0:
                    settled.add(active[row])

            going = [
                row
                for row, i in enumerate(active)
                if length < limits[i] and not (i in settled and len(ended[i]) >= beam)
            ]
            scores, ranks = best.masked_fill(tokens == EOS, -math.inf)[going].topk(min(beam, best.size(1)))
            rows = parents[going].gather(1, ranks).flatten()
            written = torch.cat([written[rows], tokens[going].gather(1, ranks).view(-1, 1)], dim=1)
            state = {name: value[rows] for name, value in state.items()}
            active = [active[row] for row in going]
    return [max(candidates)[1] for candidates in ended]
