"""A Llama that only generates: the model of part 9a, arranged to read few bytes and to call few operations.

A decode step of a small model is limited by memory and by Python's cost for each call, so the matrices that share
an input are joined, RoPE is one complex multiplication, and the KV cache and its views are made in advance.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit_teach.chat.matrices import Matrix, fastest_precision


class _Block(NamedTuple):
    attention_gain: Tensor
    qkv: Matrix
    output: Matrix
    feed_forward_gain: Tensor
    gate_up: Matrix
    down: Matrix


class FastLlama:
    """Compute next-token logits for one text, on the CPU, reusing the keys and values of the text before.

    Args:
        weights: a Hugging Face Llama's state dict, with tied embeddings.
        sizes: the arguments of `models.Llama` for it.
        context: the most tokens that a text may have.
        precision: "int8", "bfloat16" or "float32" for the matrices. By default a quick trial chooses.
            The residual stream, the normalization, attention and the KV cache are always in float32.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], sizes: Mapping[str, Any], context: int, precision: str = ""
    ) -> None:
        self.heads, self.kv_heads, self.eps = sizes["heads"], sizes["kv_heads"], sizes["eps"]
        self.head_size = d = sizes["width"] // self.heads
        self.embeddings = weights["model.embed_tokens.weight"]
        self.precision = precision or fastest_precision(self.embeddings)
        self.blocks = [self._block(weights, f"model.layers.{index}") for index in range(sizes["layers"])]
        self.gain = weights["model.norm.weight"].float()
        self.output = Matrix(self.embeddings, self.precision)
        angles = torch.arange(context)[:, None, None] * sizes["rope_base"] ** (-torch.arange(0, d, 2) / d)
        self.rotations = torch.polar(torch.ones_like(angles), angles)  # (context, 1, d / 2)
        self.cache = torch.empty(len(self.blocks), 2 * self.kv_heads, context, d)  # keys, then values
        self.cached_ids: list[int] = []
        self._zero = torch.zeros(1)
        self._normalized = torch.empty(1, sizes["width"], dtype=self.output.dtype)

    def _block(self, weights: Mapping[str, Tensor], prefix: str) -> _Block:
        def weight(name: str) -> Tensor:
            return weights[f"{prefix}.{name}.weight"]

        def matrix(*parts: Tensor) -> Matrix:
            return Matrix(torch.cat(parts), self.precision)

        # Put features i and i + d / 2 side by side. Queries and keys move alike, so no attention score changes.
        query_key = torch.cat([weight("self_attn.q_proj"), weight("self_attn.k_proj")])
        query_key = query_key.unflatten(0, (-1, 2, self.head_size // 2)).transpose(1, 2).flatten(0, 2)
        return _Block(
            attention_gain=weight("input_layernorm").float(),
            qkv=matrix(query_key, weight("self_attn.v_proj")),
            output=matrix(weight("self_attn.o_proj")),
            feed_forward_gain=weight("post_attention_layernorm").float(),
            gate_up=matrix(weight("mlp.gate_proj"), weight("mlp.up_proj")),
            down=matrix(weight("mlp.down_proj")),
        )

    @torch.inference_mode()
    def __call__(self, ids: Sequence[int]) -> Tensor:
        """Return the logits (V,) of the token after `ids`. Whatever is not yet cached is read in one batch."""
        kept = min(len(self.cached_ids), len(ids) - 1)
        if self.cached_ids[:kept] != ids[:kept]:
            kept = next((i for i in range(kept) if self.cached_ids[i] != ids[i]), kept)
        del self.cached_ids[kept:]  # first, so that an interrupted call leaves a valid cache
        x = self._through_blocks(self.embeddings[list(ids[kept:])].float(), start=kept)
        self.cached_ids += ids[kept:]
        return self.output.one(self._norm_one(x[-1:], self.gain))[0].float()

    def _norm_one(self, x: Tensor, gain: Tensor) -> Tensor:
        """Apply RMSNorm to one row, and convert it for the next product, in two operations."""
        factor = (torch.linalg.vector_norm(x).item() ** 2 / x.numel() + self.eps) ** -0.5
        return torch.addcmul(self._zero, x, gain, value=factor, out=self._normalized)

    def _norm_many(self, x: Tensor, gain: Tensor) -> Tensor:
        return F.rms_norm(x, gain.shape, gain, self.eps)

    def _through_blocks(self, x: Tensor, start: int) -> Tensor:
        length, end, heads, groups = len(x), start + len(x), self.heads, self.kv_heads
        norm, multiply = (self._norm_one, Matrix.one) if length == 1 else (self._norm_many, Matrix.many)
        joined = torch.empty(length, (heads + 2 * groups) * self.head_size)
        qkv = joined.view(length, -1, self.head_size)
        to_rotate = torch.view_as_complex(qkv[:, : heads + groups].unflatten(2, (-1, 2)))
        rotations, new_pairs = self.rotations[start:end], qkv[:, heads:].transpose(0, 1)
        context = torch.empty_like(x, dtype=self.output.dtype if length == 1 else x.dtype)
        if length == 1:  # the query heads of one group act as several queries of one head
            queries = qkv[:, :heads].view(1, groups, -1, self.head_size)
            context_by_head, mask = context.view_as(queries), None
        else:
            queries = qkv[None, :, :heads].transpose(1, 2)
            context_by_head = context.view(1, length, heads, -1).transpose(1, 2)
            mask = torch.ones(length, end, dtype=torch.bool).tril(start) if start else None
        options = {"is_causal": mask is None, "enable_gqa": True} if length > 1 else {}
        all_keys, all_values = self.cache[:, None, :, :end].chunk(2, dim=2)
        layers = zip(self.blocks, self.cache[:, :, start:end], all_keys, all_values, strict=True)
        for block, slot, keys, values in layers:
            joined.copy_(multiply(block.qkv, norm(x, block.attention_gain)))
            to_rotate.mul_(rotations)
            slot.copy_(new_pairs)
            context_by_head.copy_(F.scaled_dot_product_attention(queries, keys, values, mask, **options))
            x.add_(multiply(block.output, context))
            gate, up = multiply(block.gate_up, norm(x, block.feed_forward_gain)).chunk(2, dim=1)
            x.add_(multiply(block.down, F.silu(gate).mul_(up)))
        return x
