"""The exercises `window-mask` and `local-attention`: sliding-window attention, with a mask and without one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from labkit import models
from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback

FEEDBACK = Feedback(
    off_spec=["all_pairs_scored"],
    mask_inverted="Your mask is True at the forbidden keys.",
    mask_flipped="Queries see later keys. Are they your rows?",
    future_leak="Queries see later keys too.",
    off_by_one="Your window is one token too long.",
    diagonal_masked="No token may see itself, which leaves the first with no key.",
    padding_seen="The first few queries give weight to the padding before the start. A key of zeros still scores 0.",
    no_scale="You do not divide the attention scores by anything.",
    future_leak__padding="Each query sees the tokens after it. At which end do you pad?",
    all_pairs_scored="You score every query against every key, so nothing is saved.",
)


def window_mask(length: int, window: int) -> Tensor:
    return models.causal_mask(length).triu(1 - window)


MASK_MISTAKES = FEEDBACK.mistakes(
    mask_inverted=lambda t, w: ~window_mask(t, w),
    mask_flipped=lambda t, w: window_mask(t, w).T,
    future_leak=lambda t, w: window_mask(t, w) | window_mask(t, w).T,
    off_by_one=lambda t, w: window_mask(t, w + 1),
    diagonal_masked=[lambda t, w: window_mask(t, w).tril(-1), lambda t, w: window_mask(t, w + 1).tril(-1)],
)


def local_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    return _local(q, k, v, window)


def _local(
    q: Tensor, k: Tensor, v: Tensor, window: int, *, masked: bool = True, scaled: bool = True
) -> Tensor:
    # Each query gets its own keys and values: (B, h, T, window, d).
    keys, values = (F.pad(x, (0, 0, window - 1, 0)).unfold(2, window, 1).mT for x in (k, v))
    real = torch.ones(q.size(2), window, dtype=torch.bool, device=q.device).tril().flip(1)
    queries = q[:, :, :, None] * (1 if scaled else q.size(3) ** 0.5)
    return models.attend(queries, keys, values, real[:, None] if masked else None)[0][:, :, :, 0]


class _AllPairs(TorchFunctionMode):
    """Records whether an operation gives a floating-point tensor with two axes of this length."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.seen = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.is_floating_point() and result.dim() > 2:
            self.seen |= result.shape.count(self.length) > 1
        return result


ATTENTION_MISTAKES = FEEDBACK.mistakes(
    padding_seen=partial(_local, masked=False),
    no_scale=partial(_local, scaled=False),
    off_by_one=lambda q, k, v, w: _local(q, k, v, w + 1),
    future_leak__padding=lambda q, k, v, w: _local(q.flip(2), k.flip(2), v.flip(2), w).flip(2),
)


def _probe(trial: Trial) -> None:
    sizes = ((1, 1, 3, 4, 2), (2, 3, 7, 5, 4), (3, 2, 4, 6, 1), (2, 1, 3, 4, 5))
    cases = [(*trial.randn(3, *shape), window) for *shape, window in sizes]
    if Cases(cases, ATTENTION_MISTAKES)(trial):
        Cases(cases[1:2], gradients=["q", "k", "v"])(trial)
    with _AllPairs(11) as all_pairs:
        trial.call(trial.answer, *trial.randn(3, 1, 2, 11, 4), 3)
    if all_pairs.seen:
        FEEDBACK.report(trial, "all_pairs_scored")


MASK_PROBE = Cases([(3, 2), (6, 3), (4, 1), (2, 5)], MASK_MISTAKES)
WINDOW = Exercise(
    "window-mask", "function (length, window) -> (length, length) of booleans", window_mask, MASK_PROBE
)
SIGNATURE = "function (q, k, v (B,h,T,d), window) -> (B,h,T,d)"
LOCAL = Exercise("local-attention", SIGNATURE, local_attention, _probe, (F.scaled_dot_product_attention,))
