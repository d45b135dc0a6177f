"""Faster training for labkit's encoder and decoder layers, built from `fused_sublayers.py`."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from labkit.fast.loss import ChunkedLoss
from labkit.fast.side_effects import all_close, has_hooks
from labkit.fast.speedups import Speedup, sped_up
from labkit.models.attention import MultiHeadAttention
from labkit.models.heads import TiedEmbedding
from labkit.models.layers import DecoderLayer, Dropout, EncoderLayer, FeedForward
from labkit.models.positions import causal_mask, rotate
from labkit.models.transformer import Transformer
from labkit_teach.bench import fused_sublayers as sublayers
from labkit_teach.bench.precision import padded

LABKIT_KINDS = (EncoderLayer, DecoderLayer, MultiHeadAttention, FeedForward, Dropout)
KINDS = (*LABKIT_KINDS, nn.Linear, nn.LayerNorm, nn.ModuleList)


@contextmanager
def fused(model: Transformer, dtype: torch.dtype = torch.float32) -> Iterator[None]:
    """Fuse the layers and the loss for a `training.train` call, with matrix products in `dtype`.

    The weights stay in float32. A smaller `dtype` rounds differently, so only the speedrun uses this.
    """
    with ExitStack() as undo:
        for layer in (*model.encoder, *model.decoder):
            if (quick := FusedLayer(layer, dtype)).suits:
                undo.callback(vars(layer).pop, "forward", None)
                vars(layer)["forward"] = quick
        loss = partial(ChunkedLoss, convert=partial(padded, dtype=dtype))
        undo.enter_context(sped_up(model, [Speedup("_output_loss", TiedEmbedding._output_loss, loss)]))
        yield


class FusedLayer:
    """Replace a layer's `forward`, if a trial reproduces the plain layer's values and gradients."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self.layer, self.rotations, self.dtype = layer, torch.empty(0), torch.float32
        self.suits = False
        is_plain = all(type(part) in KINDS and "forward" not in vars(part) for part in layer.modules())
        if is_plain and not has_hooks(layer):
            with suppress(Exception), torch.random.fork_rng([]):
                self.suits = self._passes_trial()
        self.dtype = dtype  # after the trial, which allows only fp32's rounding

    def __call__(self, x: Tensor, *rest: Any, **named: Any) -> tuple[Tensor, ...]:
        layer = self.layer
        usual = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        training = layer.training and torch.is_grad_enabled() and not layer.dropout.p
        masks = rest[1:] if isinstance(layer, DecoderLayer) else rest
        masked = len(masks) == len(layer.norms) - 1 and all(m is not None and m.any(-1).all() for m in masks)
        if usual and training and masked and not has_hooks(layer):
            return self._forward(layer, x, *rest)
        return type(layer).forward(layer, x, *rest, **named)

    def _forward(self, layer: Any, x: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        """`rest` is an encoder layer's mask, or a decoder layer's memory and its two masks."""

        def leading(x: Tensor, norm: nn.LayerNorm, *fixed: Tensor) -> tuple[Any, ...]:
            return x, norm.weight, norm.bias, sublayers.Fixed(norm.eps, self.dtype, *fixed)

        is_decoder = len(rest) > 1
        x, own = x.transpose(0, 1).contiguous(), layer.attention
        mask = _additive_mask(rest[1 if is_decoder else 0], x, own)
        given = leading(x, layer.norms[0], mask, self._rotations(x, own))
        x, *maps = sublayers.SelfAttention.apply(*given, *_weights(own))
        if is_decoder:
            memory, cross = rest[0].transpose(0, 1).contiguous(), layer.cross_attention
            given = leading(x, layer.norms[1], _additive_mask(rest[2], x, cross))
            x, cross_map = sublayers.CrossAttention.apply(*given, memory, *_weights(cross))
            maps.append(cross_map)
        weights = layer.feed_forward.hidden.weight, layer.feed_forward.output.weight
        x = sublayers.FeedForward.apply(*leading(x, layer.norms[-1]), *weights)
        return x.transpose(0, 1), *(each.unflatten(0, (x.size(1), -1)) for each in maps)

    def _rotations(self, x: Tensor, attention: MultiHeadAttention) -> Tensor:
        if len(self.rotations) < len(x):
            ones = torch.tensor([1.0, 0.0]).repeat(2 * len(x), 1, x.size(2) // attention.n_heads // 2)
            self.rotations = sublayers.as_complex(rotate(ones.transpose(0, 1)).transpose(0, 1))
        return self.rotations[: len(x)]

    def _passes_trial(self) -> bool:
        """Compare on a copy with random weights, since a new layer's zeros would hide any difference."""
        twin = copy.deepcopy(self.layer).requires_grad_()
        for weight in twin.parameters():
            nn.init.normal_(weight, std=weight.size(-1) ** -0.5 if weight.ndim > 1 else 0.5)
        width = len(twin.norms[0].weight)
        x, memory = (torch.randn(3, length, width, requires_grad=True) for length in (5, 7))
        real = (torch.arange(7) < torch.tensor([[7], [2], [4]]))[:, None, None]
        given = (x, memory, causal_mask(5), real) if type(twin) is DecoderLayer else (memory, real)
        inputs = [*given[: len(given) // 2], *twin.parameters()]
        plain, quick = type(twin).forward(twin, *given), self._forward(twin, *given)
        upstream = [torch.randn(each.shape) for each in plain]
        return all_close(
            (*plain, *torch.autograd.grad(plain, inputs, upstream)),
            (*quick, *torch.autograd.grad(quick, inputs, upstream)),
        )


def _weights(attention: MultiHeadAttention) -> list[Tensor]:
    return [part.weight for part in (attention.output, attention.query, attention.key, attention.value)]


def _additive_mask(mask: Tensor, x: Tensor, attention: MultiHeadAttention) -> Tensor:
    """Convert a boolean mask to numbers that are added to the scores, (B x heads, Q or 1, K)."""
    numbers = torch.where(mask, 0.0, torch.finfo(x.dtype).min)
    return numbers.expand(x.size(1), attention.n_heads, -1, -1).flatten(0, 1)
