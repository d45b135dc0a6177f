"""The exercise `one-head-transformer`: join two embeddings and two stacks into a translator."""

from typing import Any

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, close, difference
from labkit.models.heads import TiedEmbedding
from labkit.models.seq2seq import Maps, Seq2Seq, State
from labkit_exercises.shared.batches import reaches, shaped
from labkit_exercises.shared.feedback import Feedback, wrong_return

V, H, B, S, T = 11, 6, 3, 5, 4
STEPWISE = "Feeding the tokens a few at a time gives different features from feeding them all at once. "
FEEDBACK = Feedback(
    wrong_state="The state from `{method}` should be a dictionary of tensors, each with the batch first.",
    old_positions_returned="`decode` returns more positions than the number of new tokens that it was given.",
    wrong_features="The features are not the decoder's for these tokens and this source. Does each side use its own "
    "embedding, and does the state start with no tokens?",
    wrong_maps='maps["{kind}"] should be the list of that attention\'s weights, converted by `as_maps`.',
    history_lost=STEPWISE + "Does the new state hold all the tokens so far?",
    wrong_positions_returned=STEPWISE + "At which positions are the new tokens?",
    no_gradient="No gradient flows back to one of the embeddings. Look for .detach() or .data.",
)


def _maps(**kinds: list[Tensor]) -> Maps:
    return {kind: [weights.mT[:, None] for weights in layers] for kind, layers in kinds.items()}


class OneHeadTransformer(Seq2Seq):
    takes_padding = False

    def __init__(
        self, source_embedding: nn.Module, target_embedding: TiedEmbedding, encoder: Any, decoder: Any
    ) -> None:
        super().__init__()
        self.source_embedding = source_embedding
        self.target_embedding = target_embedding
        self.encoder = encoder
        self.decoder = decoder

    def encode(self, source: Tensor) -> tuple[State, Maps]:
        memory, weights = self.encoder(self.source_embedding(source))
        return {"memory": memory, "tokens": source[:, :0]}, _maps(encoder=weights)

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Maps]:
        history = torch.cat([state["tokens"], tokens], 1)
        features, own, cross = self.decoder(self.target_embedding(history), state["memory"])
        return features[:, -tokens.size(1) :], state | {"tokens": history}, _maps(decoder=own, cross=cross)


def _attend(x: Tensor, keys: Tensor, causal: bool = False) -> tuple[Tensor, list[Tensor]]:
    scores = keys @ x.mT / H
    weights = (scores - 1e9 * torch.ones_like(scores).tril(-1) * causal).softmax(1)
    return x + weights.mT @ keys, [weights]


class _Encoder(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        return _attend(x.cumsum(1), x)


class _Decoder(nn.Module):
    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        x, own = _attend(x.cumsum(1), x, causal=True)
        x, cross = _attend(x, memory)
        return x, own, cross


def _unpack(result: Any, method: str, *names: str) -> Any:
    """Check the form of a method's results, of which the last two are the state and the maps."""
    if not isinstance(result, tuple | list) or len(result) != len(names) or not isinstance(result[-1], dict):
        raise wrong_return(result, f"{', '.join(names)} from `{method}`")
    values = result[-2].values() if isinstance(result[-2], dict) else [None]
    if not all(torch.is_tensor(x) and x.shape[:1] == (B,) for x in values):
        raise FEEDBACK.failure("wrong_state", method=method)
    return result


def _probe(trial: Trial) -> None:
    parts = nn.Embedding(V, H), TiedEmbedding(V, H), _Encoder(), _Decoder()
    model: Any = trial.build(*parts)
    source, tokens = (torch.randint(4, V, (B, length), generator=trial.generator) for length in (S, T))

    def decode(new: Tensor, state: State) -> Any:
        result = _unpack(trial.call(model.decode, new, state), "decode", "features", "state", "maps")
        if torch.is_tensor(result[0]) and result[0].dim() == 3 and result[0].size(1) > new.size(1):
            raise FEEDBACK.failure("old_positions_returned")
        shaped(result[0], [new], features=(*new.shape, H))
        return result

    state, encoder_maps = _unpack(trial.call(model.encode, source), "encode", "state", "maps")
    features, _, decoder_maps = decode(tokens, state)
    reference = OneHeadTransformer(*parts)
    start, expected_maps = reference.encode(source)
    expected, _, more_maps = reference.decode(tokens, start)
    if not close(features, expected):
        raise FEEDBACK.failure("wrong_features")
    for kind, layers in (expected_maps | more_maps).items():
        if difference(layers, (encoder_maps | decoder_maps).get(kind)):
            FEEDBACK.report(trial, "wrong_maps", kind=kind)
    for step in (slice(0, 1), slice(1, 2), slice(2, T)):
        new, state, _ = decode(tokens[:, step], state)
        if not close(new, expected[:, step]):
            has_no_history = close(new, reference.decode(tokens[:, step], start)[0])
            raise FEEDBACK.failure("history_lost" if has_no_history else "wrong_positions_returned")
    if not reaches(trial, features, parts[0].weight, parts[1].table.weight):
        FEEDBACK.report(trial, "no_gradient")


SIGNATURE = (
    "class (source_embedding, target_embedding, encoder, decoder) with encode(source) -> state, maps and "
    "decode(tokens, state) -> features, state, maps"
)
TRANSFORMER = Exercise("one-head-transformer", SIGNATURE, OneHeadTransformer, _probe)
