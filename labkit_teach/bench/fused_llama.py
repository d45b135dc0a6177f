"""A faster training pass for the assistant's Llama, with every activation in one chosen type of float."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Batch(NamedTuple):
    """Four tensors of shape (B, T + 1). The loss is a weighted sum, so a batch can be split by its rows."""

    ids: Tensor
    weights: Tensor  # of predicting each token
    tags: Tensor  # the id that the middle of the model should predict at each token
    tag_weights: Tensor


def hidden_states(model: Any, ids: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the residual stream after half of the blocks, and `model.hidden_states(ids)`.

    The model is a Llama with `nn.LayerNorm`, `TokenShift` and no shared heads.
    """
    batch, length = ids.shape
    x = model.tokens(ids).to(dtype)
    attention = model.blocks[0].attention.inner
    d = attention.head_size
    ones = F.pad(torch.ones(length, d // 2, device=ids.device), (0, d // 2))
    cos, sin = attention.rope(ones, 0).to(dtype)[:, None].chunk(2, dim=-1)
    cos, sin = torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)  # (T, 1, d)
    mask = x.new_full((length, length), -torch.inf).triu(1)

    def linear(layer: Any, x: Tensor) -> Tensor:
        return F.linear(x, layer.weight.to(dtype))

    def norm(layer: Any, x: Tensor) -> Tensor:  # only the CPU's kernel takes mixed types
        return layer(x) if x.is_cpu else layer(x.float()).to(dtype)

    streams = []
    for block in model.blocks:
        streams.append(x)
        attention, feed_forward = block.attention.inner, block.feed_forward
        h = norm(block.norm1, x)
        h = torch.addcmul(h, F.pad(h, (0, 0, 1, -1)) - h, block.attention.mix.to(dtype))
        layers = attention.query, attention.key, attention.value
        q, k, v = (linear(layer, h).view(batch, length, -1, d) for layer in layers)
        q, k = (torch.addcmul(each * cos, each.roll(d // 2, -1), sin) for each in (q, k))
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        if dtype == torch.bfloat16:  # PyTorch's own CPU kernel takes several times as long in this type
            scores = torch.baddbmm(mask, q.flatten(0, 1), k.flatten(0, 1).mT, alpha=d**-0.5)
            mixed = (scores.softmax(-1) @ v.flatten(0, 1)).view(q.shape)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(attention.output, mixed.transpose(1, 2).flatten(2))
        h = norm(block.norm2, x)
        x = x + linear(feed_forward.down, F.silu(linear(feed_forward.gate, h)) * linear(feed_forward.up, h))
    return streams[len(streams) // 2], norm(model.norm, x)


@torch.no_grad()
def _output_gradients(states: Tensor, table: Tensor, targets: Tensor, weights: Tensor) -> list[Tensor]:
    """Return the gradients of the weighted sum of cross-entropies, for the `states` and the embedding `table`."""
    d_logits = F.linear(states, table).softmax(-1)
    d_logits.scatter_add_(-1, targets[..., None], d_logits.new_full((*targets.shape, 1), -1))
    weights = weights[..., None].to(states.dtype)
    return [d_logits @ table * weights, d_logits.flatten(0, 1).T @ (states * weights).flatten(0, 1)]


def gradients(model: Any, batch: Batch, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Return each parameter's gradient of the batch's loss. The loss itself is never computed."""
    ids, weights, tags, tag_weights = (each.to(model.tokens.weight.device) for each in batch)
    middle, last = hidden_states(model, ids[:, :-1], dtype)
    table = model.tokens.weight.to(dtype)
    outputs, upstream = [last, table], _output_gradients(last, table, ids[:, 1:], weights[:, 1:])
    if tag_weights.any():
        first = int(tags.min())  # the tags are among the last few ids
        tagging = F.layer_norm(middle, middle.shape[-1:]), table[first:]
        outputs += tagging
        upstream += _output_gradients(*tagging, tags[:, :-1] - first, tag_weights[:, :-1])
    return torch.autograd.grad(outputs, list(model.parameters()), upstream)
