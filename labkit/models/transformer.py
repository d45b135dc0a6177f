"""The encoder-decoder Transformer."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from labkit.data.text import PAD, Vocabulary
from labkit.models.attention import KeysFirstAdapter
from labkit.models.heads import Embedding, TiedEmbedding
from labkit.models.layers import DecoderLayer, Dropout, EncoderLayer, Neighbours, Part, start_as_identity
from labkit.models.positions import causal_mask, sinusoids
from labkit.models.seq2seq import Maps, Seq2Seq, State


class Transformer(Seq2Seq):
    """An encoder-decoder Transformer. The layer classes and the table of positions can be the student's.

    `layers` is the depth of each side, or a pair of depths. For `sample` and `smoothing`, see TiedEmbedding.
    `neighbours` puts a Neighbours before each encoder layer. `readout` puts a matrix before the tied output layer,
    without which a new model predicts each token to follow itself, and starts the embeddings small.
    """

    def __init__(
        self,
        source: Vocabulary,
        target: Vocabulary,
        width: int = 128,
        heads: int = 4,
        layers: int | tuple[int, int] = 2,
        d_ff: int | None = None,
        dropout: float = 0.0,
        embedding_dropout: float = 0.0,
        encoder_layer: Part = EncoderLayer,
        decoder_layer: Part = DecoderLayer,
        positions: Callable[[int, int], Tensor] = sinusoids,
        position_scale: float = 0.5,
        sample: int | None = 800,
        smoothing: float = 0.0,
        neighbours: bool = False,
        readout: bool = False,
    ) -> None:
        super().__init__()
        depths = (layers, layers) if isinstance(layers, int) else layers
        sizes = (width, heads, d_ff or 3 * width, dropout)
        self.source_embedding = Embedding(len(source), width)
        self.target_embedding = TiedEmbedding(len(target), width, target.frequencies(), sample, smoothing)
        self.encoder = nn.ModuleList(encoder_layer(*sizes) for _ in range(depths[0]))
        self.decoder = nn.ModuleList(decoder_layer(*sizes) for _ in range(depths[1]))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(embedding_dropout)
        self.positions, self.position_scale, self.table = positions, position_scale, torch.empty(0)
        self.neighbours = nn.ModuleList(Neighbours(width) for _ in self.encoder if neighbours)
        self.readout = nn.Linear(width, width, bias=False) if readout else nn.Identity()
        for embedding in (self.source_embedding, self.target_embedding) if readout else ():
            embedding.table.weight.data *= 0.2
        start_as_identity(self)

    def encode(self, source: Tensor) -> tuple[State, Maps]:
        return self._encode(self.source_embedding(source), source)

    def _encode(self, words: Tensor, source: Tensor) -> tuple[State, Maps]:
        x, maps = self._place(words), []  # (B, S, width)
        mask = (source != PAD)[:, None, None, :]  # (B, 1, 1, S)
        for depth, layer in enumerate(self.encoder):
            if self.neighbours:
                x = self.neighbours[depth](x, mask[:, 0, 0])
            x, weights = layer(x, mask)
            maps.append(weights)
        return {"memory": self.encoder_norm(x), "mask": mask, "written": source[:, :0]}, {"encoder": maps}

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Maps]:
        """A Transformer remembers only the tokens written so far, and reads them all again."""
        written, new = torch.cat([state["written"], tokens], dim=1), slice(-tokens.size(1), None)
        x = self._place(self.target_embedding(written))  # (B, T, width)
        mask = causal_mask(written.size(1), written.device)  # padding comes last, so this hides it too
        maps: Maps = {"decoder": [], "cross": []}
        for layer in self.decoder:
            x, self_weights, cross_weights = layer(x, state["memory"], mask, state["mask"])
            maps["decoder"].append(self_weights[:, :, new])
            maps["cross"].append(cross_weights[:, :, new])
        return self._features(x[:, new], maps["cross"], state), state | {"written": written}, maps

    def _features(self, x: Tensor, cross_weights: list[Tensor], state: State) -> Tensor:
        return self.readout(self.decoder_norm(x))

    def _place(self, x: Tensor, start: int = 0) -> Tensor:
        """Add each token's position, from a table that grows when it is too short."""
        end = start + x.size(1)
        if len(self.table) < end:
            self.table = self.position_scale * self.positions(2 * end, x.size(2))
        return self.dropout(x + self.table[start:end].to(x))


def one_head_transformer(
    source: Vocabulary,
    target: Vocabulary,
    attention: Part,
    causal_attention: Part,
    hidden_size: int,
    layers: int | tuple[int, int] = 2,
    positions: Callable[[int, int], Tensor] = sinusoids,
) -> Transformer:
    """Lab 2's Transformer: every attention in it is one of the two classes given."""

    def adapted(part: Part) -> Part:
        return lambda d_model, _: KeysFirstAdapter(part(d_model))

    model = Transformer(
        source,
        target,
        hidden_size,
        heads=1,
        layers=layers,
        d_ff=2 * hidden_size,
        encoder_layer=partial(EncoderLayer, attention=adapted(attention)),
        decoder_layer=partial(
            DecoderLayer, attention=adapted(causal_attention), cross_attention=adapted(attention)
        ),
        positions=positions,
        position_scale=1.5,
    )
    model.takes_padding = False
    model.made = partial(
        one_head_transformer, source, target, attention, causal_attention, hidden_size, layers, positions
    )
    return model
