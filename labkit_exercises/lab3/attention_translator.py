"""The exercise `attention-translator`: a model that is assembled from the classes that it is given."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit import models
from labkit.checks import Exercise, Trial, difference, probes
from labkit.data.text import BOS, EOS, Vocabulary
from labkit.models.heads import Embedding, TiedEmbedding
from labkit.models.layers import Part
from labkit.models.seq2seq import Maps, State
from labkit_exercises.lab3.bidirectional_encoder import BidirectionalEncoder
from labkit_exercises.lab3.decoder_step import Decoder
from labkit_exercises.lab3.translator_loss import translator_loss
from labkit_exercises.shared.batches import reaches
from labkit_exercises.shared.feedback import Feedback
from labkit_exercises.shared.seq2seq import read_results

SIZES = {"width": 10, "enc_hid_dim": 3, "dec_hid_dim": 7, "kq_dim": 8}
SOURCE = torch.tensor([[4, 9, 6, 5, EOS], [7, 7, 11, 8, EOS]])
TOKENS = torch.tensor([[BOS, 5, 9, 4], [BOS, 8, 6, 6]])
FEEDBACK = Feedback(
    warnings=["no_dropout", "no_dropout__language"],
    part_not_used="Your __init__ never calls its argument `{name}`. Build that layer from the argument, so that any "
    "class can be passed in, and pass on the built layer.",
    part_not_used__call="`encode` should call the encoder, and `decode` should call the decoder.",
    dims_swapped="Your {name} is not built with {sizes}.",
    dims_swapped__vocabulary="The last German id has no embedding. Which vocabulary gives that matrix its size?",
    embedding_shared="The German ids are looked up in the English embedding matrix, but they need their own.",
    untied_embedding="The decoder is not given the vectors that self.target_embedding has for the tokens.",
    encoder_ignored="The decoder's first call does not get the hidden state and the memory that the encoder made.",
    wrong_features="`decode` should return the decoder's features unchanged. They are turned into logits later.",
    wrong_maps='The maps from `decode` should hold, under "cross", a list of one (B, 1, T, S) tensor.',
    no_gradient="No gradient flows back to the encoder's {name}. Look for .detach() or .data.",
    state_not_carried="A second `decode` does not continue from the first, so the model would train but translate "
    "badly. The state that you return must hold the memory and the new hidden state, with nothing kept on self.",
    no_dropout="Dropout is never applied, so the argument `dropout` does nothing.",
    no_dropout__language="In training, no dropout is applied to the {language} embeddings.",
)


class AttentionTranslator(models.Seq2Seq):
    takes_padding = False

    def __init__(
        self,
        source: Vocabulary,
        target: Vocabulary,
        encoder: Part,
        decoder: Part,
        attention: Part,
        loss: Callable[..., tuple[Tensor, int]],
        width: int,
        enc_hid_dim: int,
        dec_hid_dim: int,
        kq_dim: int,
        dropout: float = 0.0,
        sample: int | None = None,
    ) -> None:
        super().__init__()
        self.target_embedding = TiedEmbedding(len(target), width, target.frequencies(), sample)
        self.source_embedding = Embedding(len(source), width)
        self.encoder = encoder(width, enc_hid_dim, dec_hid_dim)
        self.decoder = decoder(width, enc_hid_dim, dec_hid_dim, attention(enc_hid_dim, dec_hid_dim, kq_dim))
        self.dropout = nn.Dropout(dropout)
        self.loss_function = loss

    def encode(self, source: Tensor) -> tuple[State, Maps]:
        memory, hidden = self.encoder(self.dropout(self.source_embedding(source)))
        return {"memory": memory, "hidden": hidden}, {}

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Maps]:
        embedded = self.dropout(self.target_embedding(tokens))
        features, hidden, alphas = self.decoder(embedded, state["hidden"], state["memory"])
        return features, state | {"hidden": hidden}, {"cross": [alphas[:, None]]}

    def loss(self, source: Tensor, target: Tensor) -> models.Loss:
        """Compute the loss, with a sampled softmax in training. The special tokens keep their ids in the sample."""
        tied = self.target_embedding
        state, _ = self.start(source)
        probabilities = tied.chances.clone() if self.training else torch.ones_like(tied.chances)
        probabilities[target] = probabilities[: EOS + 1] = 1
        sampled = (torch.rand_like(probabilities) < probabilities).nonzero()[:, 0]
        vectors = tied.table(sampled)
        biases = (tied.bias - probabilities.log())[sampled]
        total, count = self.loss_function(
            lambda tokens: F.linear(self.decode(sampled[tokens], state)[0], vectors, biases),
            torch.searchsorted(sampled, target),
        )
        return models.Loss(total, int(count))


class Spy:
    """Stands in for a layer's class, and records how the layer was built and its latest call."""

    def __init__(self, kind: Part) -> None:
        self.kind = kind
        self.sizes: list[int] | None = None
        self.inputs: tuple[Tensor, ...] = ()
        self.outputs: tuple[Tensor, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> nn.Module:
        self.sizes = sorted(x for x in (*args, *kwargs.values()) if isinstance(x, int))
        module = self.kind(*args, **kwargs)
        module.forward = partial(self._record, module.forward)  # type: ignore[method-assign]
        return module

    def _record(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.inputs = inspect.signature(forward).bind(*args, **kwargs).args
        self.outputs = forward(*args, **kwargs)
        return self.outputs


def _build(trial: Trial) -> tuple[Any, Spy, Spy]:
    encoder, decoder, attention = map(Spy, (BidirectionalEncoder, Decoder, models.SingleQueryAttention))
    vocabularies = Vocabulary(["a b c d e f g h i j k"]), Vocabulary(["p q r s t u v w"])
    model = trial.build(*vocabularies, encoder, decoder, attention, translator_loss, *SIZES.values(), 0.25)
    for name, spy in {"encoder": encoder, "attention": attention, "decoder": decoder}.items():
        sizes = list(SIZES)[1:] if spy is attention else list(SIZES)[:3]
        if spy.sizes != sorted(SIZES[size] for size in sizes):
            key = "part_not_used" if spy.sizes is None else "dims_swapped"
            raise FEEDBACK.failure(key, name=name, sizes=", ".join(sizes))
    return model, encoder, decoder


def _probe(trial: Trial) -> None:
    model, encoder, decoder = _build(trial)

    def decode(tokens: Tensor, state: State) -> Any:
        return read_results(trial.call(model.decode, tokens, state, may_change=[1]), "decode", len(SOURCE))

    state, _ = read_results(trial.call(model.encode, SOURCE), "encode", len(SOURCE))
    features, state, maps = decode(TOKENS, state)
    if not (encoder.inputs and decoder.inputs):
        raise FEEDBACK.failure("part_not_used__call")
    if not difference(model.target_embedding(SOURCE), encoder.inputs[0]):
        raise FEEDBACK.failure("embedding_shared")
    memory, hidden = encoder.outputs
    expected_and_actual = {
        "untied_embedding": (model.target_embedding(TOKENS), decoder.inputs[0]),
        "encoder_ignored": ((hidden, memory), decoder.inputs[1:]),
        "wrong_features": (decoder.outputs[0], features),
        "wrong_maps": ([decoder.outputs[2][:, None]], maps.get("cross")),
    }
    for key, pair in expected_and_actual.items():
        if difference(*pair):
            FEEDBACK.report(trial, key)
    if not trial.mistaken:
        probes.check_gradients(trial, model, lambda: [model.target_embedding.logits(features)], {})
        for name, tensor in {"input": encoder.inputs[0], "memory": memory, "hidden state": hidden}.items():
            if not tensor.requires_grad or not reaches(trial, features, tensor):
                FEEDBACK.report(trial, "no_gradient", name=name)
    reordered = decoder.outputs[1].flip(0), memory.flip(0)
    decode(TOKENS[:, :1], {key: value.flip(0) for key, value in state.items()})
    if difference(reordered, decoder.inputs[1:]):
        FEEDBACK.report(trial, "state_not_carried")
    if probes.failure_of(trial.call, model.encode, torch.full_like(SOURCE, 14)):
        FEEDBACK.report(trial, "dims_swapped__vocabulary")
    if not trial.watch.saw("dropout"):
        FEEDBACK.report(trial, "no_dropout")
    elif not trial.mistaken and not trial.watch.saw("gpu"):
        model.train()  # these calls bypass the trial, which switches dropout off
        model.decode(TOKENS, model.encode(SOURCE)[0])
        for language, spy in (("German", encoder), ("English", decoder)):
            if spy.inputs[0].all():
                FEEDBACK.report(trial, "no_dropout__language", language=language)


TRANSLATOR = Exercise(
    "attention-translator",
    "class (source, target, encoder, decoder, attention, loss, width, enc_hid_dim, dec_hid_dim, kq_dim, dropout, "
    "sample) with encode(source) -> state, {} and decode(tokens, state) -> features, state, maps",
    AttentionTranslator,
    _probe,
    (AttentionTranslator.encode, AttentionTranslator.decode, models.GRUTranslator.decode),
)
