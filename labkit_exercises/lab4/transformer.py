"""The exercise `transformer`: the whole model, built from the encoder, decoder and masks that it is given."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from labkit import models
from labkit.checks import Exercise, Trial, difference, probes
from labkit.checks.arguments import copy_data, describe, is_changed
from labkit.data.text import Vocabulary
from labkit.models.heads import Embedding, TiedEmbedding
from labkit.models.layers import Part
from labkit.models.seq2seq import Maps, State
from labkit_exercises.lab4.source_and_target_masks import source_mask, target_mask
from labkit_exercises.shared.batches import reaches
from labkit_exercises.shared.feedback import Feedback
from labkit_exercises.shared.seq2seq import read_results

WIDTH = 8
SOURCE = [[4, 5, 6, 3, 0, 0, 0], [7, 3, 0, 0, 0, 0, 0], [5, 8, 4, 6, 7, 9, 3]]
TARGET = [[2, 4, 5, 6, 7], [2, 9, 8, 4, 5], [2, 6, 6, 10, 9]]

FEEDBACK = Feedback(
    off_spec=["no_readout"],
    state_modified="decode changes the state that it is given. Return a new dictionary.",
    argument_ignored="The encoder or the decoder that you are given never runs.",
    wrong_embedding="The encoder should get the source embedding and the decoder the target embedding, with nothing "
    "added. They add the positional encoding themselves.",
    wrong_memory="The decoder's memory is not what the encoder returned.",
    mask_ignored="The source mask must reach both the encoder and the decoder's memory_mask.",
    causal_mask_not_passed="The decoder's self_mask is not the target mask, so the future leaks.",
    wrong_maps="Your maps do not hold the stack's list of weights under {kind!r}.",
    past_forgotten="Decoding a few tokens at a time differs from decoding them all at once. Does the decoder get all "
    "the ids so far, do they go into the new state, and do you return the last positions?",
    state_outside="Reordering the state's rows went wrong. Is something kept on self?",
    decode_without_mask="In a later step, self_mask is not the mask of all the ids so far.",
    no_readout="Your features are the decoder's own output. Where is the readout layer?",
    unregistered_layers="The optimizer will not find your stacks. Keep each as an attribute.",
    no_gradient="No gradient reaches one of the stacks. Look for .detach() or no_grad.",
)


class Transformer(models.Seq2Seq):
    def __init__(
        self,
        source: Vocabulary,
        target: Vocabulary,
        width: int,
        encoder: Part,
        decoder: Part,
        masks: tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]],
    ) -> None:
        super().__init__()
        self.source_embedding = Embedding(len(source), width)
        self.target_embedding = TiedEmbedding(len(target), width, target.frequencies(), sample=800)
        for embedding in (self.source_embedding, self.target_embedding):
            embedding.table.weight.data *= 0.2
        self.encoder = encoder()
        self.decoder = decoder()
        self.masks = masks
        self.readout = nn.Linear(width, width, bias=False)

    def encode(self, source: Tensor) -> tuple[State, Maps]:
        mask = self.masks[0](source)
        memory, maps = self.encoder(self.source_embedding(source), mask)
        return {"memory": memory, "mask": mask, "written": source[:, :0]}, {"encoder": maps}

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Maps]:
        written = torch.cat([state["written"], tokens], dim=1)
        x = self.target_embedding(written)
        x, own, cross = self.decoder(x, state["memory"], self.masks[1](written), state["mask"])
        features = self.readout(x[:, -tokens.size(1) :])
        return features, state | {"written": written}, {"decoder": own, "cross": cross}


class _EncoderSpy(nn.Module):
    """Keeps a copy of the arguments and results of its latest call in `seen`."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.seen: dict[str, Any] = {}

    def forward(self, x: Tensor, mask: Any = None) -> tuple[Any, ...]:
        results = {"output": self.linear(x).tanh(), "encoder": [(x @ x.mT)[:, None]]}
        self.seen = copy_data({"x": x, "mask": mask} | results)
        return tuple(results.values())


class _DecoderSpy(_EncoderSpy):
    def forward(self, x: Tensor, memory: Any = None, self_mask: Any = None, memory_mask: Any = None) -> Any:
        output = self.linear(x.cumsum(1) + memory.mean(1, keepdim=True)).tanh()
        results = {"output": output, "decoder": [(x @ x.mT)[:, None]], "cross": [(x @ memory.mT)[:, None]]}
        given = {"x": x, "memory": memory, "self_mask": self_mask, "memory_mask": memory_mask}
        self.seen = copy_data(given | results)
        return tuple(results.values())


def _decode(trial: Trial, model: Any, tokens: Tensor, state: State) -> tuple[Any, ...]:
    before = copy_data(state)
    result = trial.guarded(model.decode, (tokens.clone(), state), f"Calling decode on {describe(tokens)}")
    if is_changed(before, state):
        raise FEEDBACK.failure("state_modified")
    features, state, maps = read_results(result, "decode", len(SOURCE))
    probes.expect_shape(features, (*tokens.shape, WIDTH), "decode's features", [tokens])
    probes.expect_finite([features])
    return features, state, maps


def _check_wiring(trial: Trial, model: Any, encoded: dict, decoded: dict, maps: Maps) -> None:
    source, target = torch.tensor(SOURCE), torch.tensor(TARGET)
    if not encoded or not decoded:
        raise FEEDBACK.failure("argument_ignored")
    embedded = model.source_embedding(source), model.target_embedding(target)
    if difference(embedded, (encoded["x"], decoded["x"])):
        FEEDBACK.report(trial, "wrong_embedding")
    if difference(encoded["output"], decoded["memory"]):
        FEEDBACK.report(trial, "wrong_memory")
    if any(difference(source_mask(source), mask) for mask in (encoded["mask"], decoded["memory_mask"])):
        FEEDBACK.report(trial, "mask_ignored")
    if difference(target_mask(target), decoded["self_mask"]):
        FEEDBACK.report(trial, "causal_mask_not_passed")
    for kind in ("encoder", "decoder", "cross"):
        if difference((encoded | decoded)[kind], maps.get(kind)):
            FEEDBACK.report(trial, "wrong_maps", kind=kind)


def _check_steps(trial: Trial, model: Any, decoder: _DecoderSpy, state: State, whole: Tensor) -> None:
    """Decode reordered rows a few tokens at a time, as beam search does, and compare with one full pass."""
    order = [2, 0, 1]
    trial.call(model.encode, torch.tensor(SOURCE).flip(0))  # anything kept outside the state is now stale
    state = {key: value[order] for key, value in state.items()}
    for start, end in ((0, 2), (2, 3), (3, 5)):
        features, state, _ = _decode(trial, model, torch.tensor(TARGET)[order, start:end], state)
        if difference(whole[order, start:end], features):
            raise FEEDBACK.failure("past_forgotten" if start else "state_outside")
        if difference(target_mask(decoder.seen["x"]), decoder.seen["self_mask"]):
            raise FEEDBACK.failure("decode_without_mask")


def _probe(trial: Trial) -> None:
    encoder, decoder = _EncoderSpy(), _DecoderSpy()
    vocabularies = Vocabulary(["a b c d e f"]), Vocabulary(["a b c d e f g"])
    masks = source_mask, target_mask
    model: Any = trial.build(*vocabularies, WIDTH, lambda: encoder, lambda: decoder, masks)
    state, maps = read_results(trial.call(model.encode, torch.tensor(SOURCE)), "encode", len(SOURCE))
    features, _, more_maps = _decode(trial, model, torch.tensor(TARGET), state)
    _check_wiring(trial, model, encoder.seen, decoder.seen, maps | more_maps)
    if not difference(decoder.seen["output"], features):
        FEEDBACK.report(trial, "no_readout")
    if not {encoder, decoder} <= set(model.modules()):
        FEEDBACK.report(trial, "unregistered_layers")
    if not reaches(trial, features, encoder.linear.weight, decoder.linear.weight):
        FEEDBACK.report(trial, "no_gradient")
    _check_steps(trial, model, decoder, state, features)


TRANSFORMER = Exercise(
    "transformer",
    "subclass of models.Seq2Seq (source, target, width, encoder, decoder, masks) with encode and decode",
    Transformer,
    _probe,
)
