"""Compute the output layer's loss and its gradients a few rows at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.models.heads import TiedEmbedding

CACHED_LOGITS = 2**18  # about as many as stay in a processor's cache
ROWS = 64  # a chunk has a multiple of this many


class ChunkedLoss:
    """Replaces `TiedEmbedding._output_loss` when the logits would not fit in a CPU's cache."""

    def __init__(self, convert: Callable[[Tensor], Tensor] = lambda matrix: matrix) -> None:
        self.convert = convert  # it may give the factors of each product another type, and rows of padding

    def __call__(
        self, features: Tensor, table: Tensor, bias: Tensor, targets: Tensor, smoothing: float
    ) -> Tensor:
        is_supported = features.is_cpu and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        is_small = len(features) * len(table) <= CACHED_LOGITS
        if not is_supported or is_small or torch._C._are_functorch_transforms_active():
            return TiedEmbedding._output_loss(features, table, bias, targets, smoothing)
        total = _ChunkedCrossEntropy.apply(features, table, bias, targets, self.convert)
        if smoothing:  # it adds the target's logit minus the mean logit, and a mean needs no softmax
            rows = F.embedding(targets, table) - table.mean(0)
            total = total + smoothing * ((features * rows).sum() + (bias[targets] - bias.mean()).sum())
        return total


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Turns each chunk of logits into its gradient, softmax minus one-hot, while it is still in the cache."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, table: Tensor, bias: Tensor, targets: Tensor, convert: Callable
    ) -> Tensor:
        tokens, weight = len(table), convert(table)
        rows = max(256, CACHED_LOGITS // tokens // ROWS * ROWS)
        shift = F.pad(bias, (0, len(weight) - tokens), value=-torch.inf)  # this masks the padding
        total, d_features = bias.new_zeros(()), []
        d_table, d_bias = table.new_zeros(weight.shape), torch.zeros_like(shift)
        for x, y in zip(features.split(rows), targets[:, None].split(rows), strict=True):
            inputs = convert(x)
            logits = (inputs @ weight.T)[: len(x)].to(x.dtype).add_(shift)  # (rows, tokens)
            d_logits = logits.softmax(-1)
            # The largest probability cannot underflow, so log-probabilities are measured from it.
            log_p = logits.gather(1, y) - logits.amax(1, True) + d_logits.amax(1, True).log()
            total -= log_p.sum()
            d_logits.scatter_(1, y, log_p.expm1())
            d_bias += d_logits.sum(0)
            d_logits = convert(d_logits)
            d_features.append((d_logits @ weight)[: len(x)].to(x.dtype))
            d_table += d_logits.T @ inputs
        gradients = torch.cat(d_features), d_table[:tokens], d_bias[:tokens]
        ctx.save_for_backward(features, table, bias, targets, *gradients)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        features, table, bias, targets, *gradients = ctx.saved_tensors
        if torch.is_grad_enabled():  # these gradients will themselves be differentiated
            plain_gradients = torch.func.grad(TiedEmbedding._output_loss, (0, 1, 2))
            gradients = plain_gradients(features, table, bias, targets, 0.0)
        return *(upstream * gradient for gradient in gradients), None, None
