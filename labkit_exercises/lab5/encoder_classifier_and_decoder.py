"""The exercises `encoder-classifier` and `decoder-language-model`: two models around the same backbone."""

from typing import Any

import torch
from torch import Tensor, nn

from labkit import data, models
from labkit.checks import Exercise, Failure, Trial, close, difference, probes
from labkit.checks.arguments import describe
from labkit.models.network import Network
from labkit_exercises.shared.batches import check_edge, one_tensor, reaches
from labkit_exercises.shared.masks import broadcast_mask

WORDS, WIDTH, CLASSES, SMOOTHING = 13, 7, 4, 0.3
IDS = [[5, 9, 1, 12, 6], [8, 4, 0, 0, 0], [2, 10, 11, 7, 0]]


class EncoderClassifier(nn.Module):
    def __init__(self, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.head = head

    def forward(self, ids: Tensor) -> Tensor:
        real = ids != data.PAD
        return self.head(self.body(ids, real[:, None, None])[0], real)

    def maps(self, ids: Tensor) -> list[Tensor]:
        return self.body(ids, (ids != data.PAD)[:, None, None])[1]

    def loss(self, ids: Tensor, labels: Tensor) -> models.Loss:
        return models.cross_entropy(self(ids), labels)


class Decoder(Network):
    """A decoder language model. It is a Network that can tokenize, so it can be saved and shown in the viewer."""

    def __init__(
        self, vocabulary: data.Vocabulary, body: nn.Module, output: nn.Module, smoothing: float
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.stack = body  # saved weights have this name
        self.output = output
        self.smoothing = smoothing

    def forward(self, ids: Tensor) -> Tensor:
        return self.output(self._run(ids)[0])

    def maps(self, ids: Tensor) -> list[Tensor]:
        return self._run(ids)[1]

    def loss(self, ids: Tensor, targets: Tensor) -> models.Loss:
        smoothing = self.smoothing if self.training else 0.0
        return models.cross_entropy(self(ids).flatten(0, 1), targets.flatten(), smoothing)

    def tokenise(self, text: str) -> tuple[list[int], list[str]]:
        return self.vocabulary.encode(text), self.vocabulary.split(text)

    def _run(self, ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.stack(ids, models.causal_mask(ids.size(1)).to(ids.device)[None, None])


class _BodySpy(nn.Module):
    """Records the masks that it is given. Its hidden states and attention weights depend on the ids alone."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.masks: list[Any] = []

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        self.masks.append(mask)
        states = self.embedding(ids)
        return states, [(sharpness * states @ states.mT).softmax(2)[:, None] for sharpness in (1, 2)]


class _Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, CLASSES)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        if mask.shape != states.shape[:2]:
            raise ValueError(f"the head takes a mask of (B, T), not {describe(mask)}")
        return self.linear((states * mask[:, :, None]).sum(1))


def _masks(trial: Trial, module: Any, body: _BodySpy, ids: Tensor) -> list[Tensor]:
    """Return the masks that `forward` and `maps` give to the body, as (batch, head, query, key)."""
    expected = body(ids)[1]
    body.masks.clear()
    trial.call(module, ids)
    if difference(expected, trial.call(module.maps, ids)):
        trial.wrong("wrong_maps", "`maps` should return the body's list of weights, and nothing else.")
    if any(mask is None for mask in body.masks):
        raise Failure("mask_not_passed", "The body is given no mask, so its attention can see everything.")
    return [broadcast_mask(trial, mask, ids) for mask in body.masks]


def _check_logits(trial: Trial, module: nn.Module, body: _BodySpy, ids: Tensor, expected: Tensor) -> None:
    logits = one_tensor(trial.call(module, ids), expected.shape, "the logits", [ids])
    if close(logits, expected.softmax(-1)):
        raise Failure("softmax_before_ce", "You return probabilities. The loss applies its own softmax.")
    if not close(logits.log_softmax(-1), expected.log_softmax(-1)):
        raise Failure("wrong_values", "Your logits are not what the last module gives for the body's states.")
    if not reaches(trial, logits, body.embedding.weight):
        raise Failure("no_gradient", f"No gradient flows back to the body. {probes.DETACHED}")


def _total_loss(trial: Trial, module: Any, ids: Tensor, targets: Tensor) -> Tensor:
    loss = trial.call(module.loss, ids, targets)
    if not isinstance(loss, models.Loss):
        raise Failure("wrong_return", f"`loss` returned {describe(loss)}, but should return a models.Loss.")
    if loss.size != targets.numel():
        raise Failure("wrong_size", f"Your loss counts {loss.size} predictions, not {targets.numel()}.")
    if not torch.is_tensor(loss.total) or not loss.total.requires_grad:
        raise Failure("no_gradient", f"Your loss has no gradient. {probes.DETACHED}")
    return loss.total


def _check_total(total: Tensor, expected: models.Loss) -> None:
    if close(total * expected.size, expected.total):
        raise Failure(
            "mean_not_sum", "Your loss's total is a mean. The loop divides by its size, so give the sum."
        )
    if text := difference(expected.total.item(), total.item(), "The loss"):
        raise Failure("wrong_loss", f"{text}. Does each row of logits meet its own target, as it is given?")


def _probe_classifier(trial: Trial) -> None:
    body, head = _BodySpy(), _Head()
    module = trial.build(body, head)
    ids, labels = torch.tensor(IDS), torch.tensor([3, 0, 1])
    real = ids != data.PAD
    keys, queries = real[:, None, None, :], real[:, None, :, None]
    for mask in _masks(trial, module, body, ids):
        if (mask == ~keys).all():
            raise Failure(
                "mask_inverted", "Your mask is True at padding. True means that attention is allowed."
            )
        if (mask & ~keys & queries).any():
            raise Failure("padding_seen", "A real token may attend to padding. Which axis holds the keys?")
        if (~mask & keys & queries).any():
            raise Failure("words_hidden", "Your mask hides real tokens. An encoder sees them all, `UNK` too.")
        if not mask.any(3).all():
            trial.off_spec("empty_rows", "A padding query may attend to no key, so its softmax can give NaN.")
    logits = head(body(ids)[0], real)
    _check_logits(trial, module, body, ids, logits)
    check_edge(trial, "batch_of_one", trial.call, module, ids[:1])
    _check_total(_total_loss(trial, module, ids, labels), models.cross_entropy(logits, labels))


def _probe_decoder(trial: Trial) -> None:
    body, output = _BodySpy(), nn.Linear(WIDTH, WORDS)
    module = trial.build(data.Vocabulary(["a b c d e f g h i"]), body, output, SMOOTHING)
    stream = torch.randint(data.UNK, WORDS, (3, 8), generator=trial.generator)
    for ids in (stream[:, :5], stream[:1], stream[:2, :1]):
        causal = models.causal_mask(ids.size(1))
        for mask in _masks(trial, module, body, ids):
            if (mask == ~causal).all():
                raise Failure(
                    "mask_inverted", "Your mask is True at the future. True means that attention is allowed."
                )
            if (mask & ~causal).any():
                raise Failure("future_leak", "A query may attend to a later key. Are the queries your rows?")
            if (~mask & causal).any():
                raise Failure("past_masked", "Some token cannot attend to itself, or to one before it.")
        _check_logits(trial, module, body, ids, output(body(ids)[0]))

    output.weight.data *= 4  # so that label smoothing makes a difference
    ids = stream[:, :5]
    logits = output(body(ids)[0])
    targets = logits[:, :, 1:].argmax(2) + 1
    plain = models.cross_entropy(logits.flatten(0, 1), targets.flatten())
    smoothed = models.cross_entropy(logits.flatten(0, 1), targets.flatten(), SMOOTHING)
    total = _total_loss(trial, module, ids, targets)
    if close(total, smoothed.total):
        raise Failure(
            "smoothing_in_eval", "Your loss is smoothed after .eval() too, which inflates perplexity."
        )
    _check_total(total, plain)
    total = _total_loss(trial, module.train(), ids, targets)
    if close(total, plain.total):
        trial.off_spec("argument_ignored", "In training, `smoothing` changes nothing.")
    else:
        _check_total(total, smoothed)


CLASSIFIER = Exercise(
    "encoder-classifier",
    "class (body, head) with forward(ids) -> (B,n_classes), maps(ids) and loss(ids, labels)",
    EncoderClassifier,
    _probe_classifier,
)
DECODER = Exercise(
    "decoder-language-model",
    "class (vocabulary, body, output, smoothing) with forward(ids) -> (B,T,V), maps(ids) and loss(ids, targets)",
    Decoder,
    _probe_decoder,
)
