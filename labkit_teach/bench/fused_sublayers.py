"""A Transformer's three kinds of sublayer, each with its gradient written out by hand.

Each is `x + f(norm(x))`, as in `labkit/models/layers.py`. Here x is time-major, (T, B, width): every head of every
sentence is then a plain matrix inside it, so the heads are split without a copy. The products with weights are
formed in `dtype`; everything else is in the type of x.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from labkit_teach.bench.precision import padded, unpad

aten = torch.ops.aten
Result = tuple[Tensor, Tensor]  # the new x, and the weights (B x heads, Q, K)
Gradients = tuple[Tensor | None, ...]


class Fixed(NamedTuple):
    """The inputs of a sublayer that have no gradient."""

    eps: float  # of the layer normalization
    dtype: torch.dtype
    additive_mask: Any = None  # for attention: added to the scores, (B x heads, Q or 1, K)
    rotations: Any = None  # for self-attention: the complex rotations of RoPE, (T, 1, d / 2)


def _softmax(scores: Tensor) -> Tensor:
    """Take the softmax over the last axis. Rows too short to fill a CPU's vector unit are summed side by side."""
    if scores.size(-1) >= 16 or not scores.is_cpu:
        return scores.softmax(-1)
    return scores.movedim(-1, 0).softmax(0).movedim(0, -1).contiguous()


def _norm(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, fixed: Fixed) -> Tensor:
    normed, mean, inverse = torch.native_layer_norm(x, gain.shape, gain, shift, fixed.eps)
    ctx.norm = x, gain.shape, mean, inverse, gain, shift
    ctx.normed = padded(normed, fixed.dtype)  # (T x B, width)
    return ctx.normed


def _through_norm(ctx: Any, d_normed: Tensor, d_y: Tensor) -> Gradients:
    """Return the gradients of the leading arguments, which all three sublayers share."""
    d_x, *rest = aten.native_layer_norm_backward(unpad(d_normed, d_y), *ctx.norm, [True] * 3)
    return d_x.add_(d_y), *rest, None


def _join_heads(weights: tuple[Tensor, ...], heads: int) -> Tensor:
    """Concatenate several projections into one matrix, keeping each head's rows together."""
    return torch.stack([weight.unflatten(0, (heads, -1)) for weight in weights], dim=1).flatten(0, 2)


def _part_heads(joined: Tensor, heads: int, parts: int) -> list[Tensor]:
    return [part.flatten(0, 1) for part in joined.unflatten(0, (heads, parts, -1)).unbind(1)]


def _merged(heads: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    """Reshape (T, B x heads, d) to have one row for each token of x."""
    return padded(heads.reshape(x.shape), dtype)


def _attend(ctx: Any, x: Tensor, qkv: Iterable[Tensor], additive_mask: Tensor, output: Tensor) -> Result:
    """The queries, keys and values are each (T, B x heads, d)."""
    q, k, v = (part.transpose(0, 1) for part in qkv)
    weights = _softmax(torch.baddbmm(additive_mask, q, k.mT, alpha=q.size(2) ** -0.5))
    ctx.attention = q, k, v, weights
    ctx.mixed = _merged(torch.bmm(weights, v).transpose(0, 1), x, output.dtype)
    return unpad(ctx.mixed @ output.T, x).add_(x), weights.detach()


def _through_attention(ctx: Any, d_mixed: Tensor, d_weights: Tensor) -> list[Tensor]:
    q, k, v, weights = ctx.attention
    d_mixed = d_mixed.view(q.size(1), len(q), -1).transpose(0, 1)
    d_scores = torch._softmax_backward_data(d_weights.baddbmm(d_mixed, v.mT), weights, -1, weights.dtype)
    d_scores *= q.size(2) ** -0.5
    found = torch.bmm(d_scores, k), torch.bmm(d_scores.mT, q), torch.bmm(weights.mT, d_mixed)
    return [gradient.transpose(0, 1) for gradient in found]


def as_complex(x: Tensor) -> Tensor:
    return torch.view_as_complex(x.unflatten(-1, (-1, 2)))


class FeedForward(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, fixed: Fixed, *weights: Tensor) -> Tensor:
        hidden, output = (weight.to(fixed.dtype) for weight in weights)
        active = torch.mm(_norm(ctx, x, gain, shift, fixed), hidden.T).relu_()
        ctx.kept = active, hidden, output
        return unpad(active @ output.T, x).add_(x)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Gradients:
        active, hidden, output = ctx.kept
        d_rows = padded(d_y, output.dtype)
        d_active = d_rows @ output
        aten.threshold_backward.grad_input(d_active, active, 0, grad_input=d_active)
        return *_through_norm(ctx, d_active @ hidden, d_y), d_active.T @ ctx.normed, d_rows.T @ active


class SelfAttention(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, fixed: Fixed, *weights: Tensor) -> Result:
        output, query, key, value = weights
        mask, heads = fixed.additive_mask, len(fixed.additive_mask) // x.size(1)
        joined, output = _join_heads((query, key, value), heads).to(fixed.dtype), output.to(fixed.dtype)
        qkv = unpad(_norm(ctx, x, gain, shift, fixed) @ joined.T, x).view(len(x), len(mask), 3, -1)
        as_complex(qkv[:, :, :2]).mul_(fixed.rotations[:, None])
        ctx.kept = heads, joined, fixed.rotations.conj().resolve_conj(), output, qkv.shape
        return _attend(ctx, x, qkv.unbind(2), mask, output)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor, d_weights: Tensor) -> Gradients:
        heads, joined, back, output, shape = ctx.kept
        d_rows = padded(d_y, output.dtype)
        d_q, d_k, d_v = _through_attention(ctx, unpad(d_rows @ output, d_y), d_weights)
        d_qkv = d_y.new_empty(shape)
        torch.mul(as_complex(d_q), back, out=as_complex(d_qkv[:, :, 0]))
        torch.mul(as_complex(d_k), back, out=as_complex(d_qkv[:, :, 1]))
        d_qkv[:, :, 2] = d_v
        d_qkv = padded(d_qkv.view(-1, len(joined)), output.dtype)
        d_projections = _part_heads(d_qkv.T @ ctx.normed, heads, 3)
        return *_through_norm(ctx, d_qkv @ joined, d_y), d_rows.T @ ctx.mixed, *d_projections


class CrossAttention(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, fixed: Fixed, *inputs: Tensor) -> Result:
        memory, output, query, key, value = inputs
        mask, heads = fixed.additive_mask, len(fixed.additive_mask) // x.size(1)
        joined, query, output = (w.to(fixed.dtype) for w in (_join_heads((key, value), heads), query, output))
        q = unpad(_norm(ctx, x, gain, shift, fixed) @ query.T, x).view(len(x), len(mask), -1)
        read = padded(memory, fixed.dtype)
        k, v = unpad(read @ joined.T, memory).view(len(memory), len(mask), 2, -1).unbind(2)
        ctx.kept = heads, joined, memory, read, query, output
        return _attend(ctx, x, (q, k, v), mask, output)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor, d_weights: Tensor) -> Gradients:
        heads, joined, memory, read, query, output = ctx.kept
        d_rows = padded(d_y, output.dtype)
        d_q, d_k, d_v = _through_attention(ctx, unpad(d_rows @ output, d_y), d_weights)
        d_q = _merged(d_q, d_y, output.dtype)
        d_kv = padded(torch.stack([d_k, d_v], dim=2).view(-1, len(joined)), output.dtype)
        return (
            *_through_norm(ctx, d_q @ query, d_y),
            unpad(d_kv @ joined, memory),
            d_rows.T @ ctx.mixed,
            d_q.T @ ctx.normed,
            *_part_heads(d_kv.T @ read, heads, 2),
        )
