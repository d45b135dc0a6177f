"""The exercises `source-mask` and `target-mask`: a translator's padding mask and causal mask."""

from typing import Any

import torch
from torch import Tensor

from labkit import models
from labkit.checks import Cases, Exercise, Failure, Mistake, Trial
from labkit.data.text import PAD
from labkit_exercises.shared.masks import broadcast_mask

BATCHES = ([[5, 1, 3, 0, 0], [4, 3, 0, 0, 0], [2, 6, 7, 1, 3]], [[7, 3, 0, 0], [9, 8, 8, 3]], [[3]])
QUERIES = 7


def source_mask(source: Tensor) -> Tensor:
    return (source != PAD)[:, None, None, :]


def target_mask(target: Tensor) -> Tensor:
    return models.causal_mask(target.size(1), target.device)


def _probe_source(trial: Trial) -> None:
    def read(mask: Any, ids: Tensor) -> Tensor:
        return broadcast_mask(trial, mask, ids, QUERIES)

    def expected(ids: Tensor) -> Tensor:
        return read(source_mask(ids), ids)

    text = "Your mask is True at the padding, but True means that attention is allowed."
    mistakes = [Mistake("mask_inverted", lambda ids: ~expected(ids), text)]
    Cases([torch.tensor(ids) for ids in BATCHES], mistakes, returns="the mask", read=read)(trial, expected)


def _probe_target(trial: Trial) -> None:
    """A padding query may attend to any keys, so long as there is at least one."""
    for ids in map(torch.tensor, BATCHES):
        mask = broadcast_mask(trial, trial.call(trial.answer, ids), ids)
        causal = target_mask(ids)
        differs = (mask != causal) & (ids != PAD)[:, None, :, None]
        unpadded = mask[-1, 0]
        if not differs.any():
            if not mask.any(3).all():
                raise Failure("empty_row", "A padding query may attend to no key, so its softmax gives NaN.")
        elif torch.equal(unpadded, ~causal):
            raise Failure(
                "mask_inverted", "Your mask is True at the future. True means that attention is allowed."
            )
        elif torch.equal(unpadded, causal.T):
            raise Failure("mask_flipped", "Each query sees the tokens after it. Are the queries your rows?")
        elif torch.equal(unpadded, causal.tril(-1)):
            raise Failure("diagonal_masked", "No token may see itself, which leaves the first with no key.")
        elif (differs & mask).any():
            raise Failure(
                "future_leak", f"Some query sees a later key. Your first row is {unpadded[0].tolist()}."
            )
        else:
            raise Failure("past_masked", "Some query cannot see an earlier token that is not padding.")


SOURCE = Exercise(
    "source-mask", "function (source (B,S)) -> (B,1,1,S) of booleans", source_mask, _probe_source
)
TARGET_SIGNATURE = "function (target (B,T)) -> (T,T) of booleans"
TARGET = Exercise("target-mask", TARGET_SIGNATURE, target_mask, _probe_target, (models.causal_mask,))
