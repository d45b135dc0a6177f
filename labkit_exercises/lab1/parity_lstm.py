"""The exercise `parity-lstm`: an LSTM that classifies padded strings of bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, close, probes, weights
from labkit_exercises.shared import batches, references
from labkit_exercises.shared.batches import MIXED, are_probabilities, shaped
from labkit_exercises.shared.feedback import Feedback
from labkit_exercises.shared.masks import real_tokens

HIDDEN = 16
LENGTHS = [3, 6, 1, 4, 2]
FEEDBACK = Feedback(
    off_spec=["input_shape", "not_an_lstm", "squashed_scores"],
    warnings=["tensor_lengths"],
    input_shape="You expect x to be (B, T, 1), but this exercise passes (B, T). {failure}",
    tensor_lengths="Your code needs the lengths as a tensor, so it will fail on the list that the notebook passes. "
    "torch.as_tensor accepts either.",
    wrong_shape="{failure} What is the first axis of an LSTM's final hidden state?",
    needs_sorted_lengths="It works only if the longest string comes first. {failure}",
    squashed_scores="Your last step is an activation function, but cross-entropy expects raw, unbounded logits.",
    batch_time_swapped=MIXED + " Which axis does your LSTM take for time?",
    wrong_step="Flipping the {end} bit of a string did not change its logits. Which step's hidden state do you use?",
    ignores_lengths="A string of length {length} gets different logits in a padded batch than alone. Which step's "
    "hidden state do you classify, and where does each string really end?",
    not_an_lstm="Your recurrent layer is a GRU or a plain RNN, but this exercise asks for an LSTM.",
)


@dataclass
class Classifier:
    """Calls the answer while allowing for some departures from the signature, which are named by their tags."""

    trial: Trial
    module: nn.Module
    departures: Sequence[str]

    @property
    def lengths(self) -> list[int]:
        return sorted(LENGTHS, reverse=True) if "needs_sorted_lengths" in self.departures else LENGTHS

    def __call__(self, x: Tensor, lengths: list[int] | None = None) -> tuple[Tensor]:
        lengths = lengths or [x.size(1)] * len(x)
        bits = x[..., None] if "input_shape" in self.departures else x
        inputs = bits, torch.tensor(lengths) if "tensor_lengths" in self.departures else lengths
        shape = (1, len(x), 2) if "wrong_shape" in self.departures else (len(x), 2)
        (logits,) = shaped(self.trial.call(self.module, *inputs), inputs, logits=shape)
        return (logits[0] if logits.dim() == 3 else logits,)


def _probe(trial: Trial) -> None:
    module = trial.build(HIDDEN)
    x = (trial.randn(len(LENGTHS), max(LENGTHS)) > 0).float()
    options = "tensor_lengths", "input_shape", "input_shape tensor_lengths", "wrong_shape"
    models = [Classifier(trial, module, each.split()) for each in ("", *options, "needs_sorted_lengths")]
    model, failure = probes.first_working(models, lambda model: model(x, model.lengths))
    for key in model.departures:
        FEEDBACK.report(trial, key, failure=failure)
    probes.expect_finite(model(x, model.lengths))
    batches.check_small_batches(trial, model, [x])
    batches.check_edge(trial, "single_step", model, x[:, :1])
    batches.require_repeatable(trial, model, [x])
    end = _ignored_end(model)
    (logits,) = model(x)
    if are_probabilities(logits) or are_probabilities(logits, 0):
        FEEDBACK.report(trial, "softmax_before_ce")
    elif type(logits.grad_fn).__name__.startswith(("Sigmoid", "Tanh", "Relu")):
        FEEDBACK.report(trial, "squashed_scores")
    if probes.mixes_batch(model, [x], [1 - x]):
        return FEEDBACK.report(trial, "" if trial.found("softmax_before_ce") else "batch_time_swapped")
    if end:
        FEEDBACK.report(trial, "wrong_step", end=end)
    _check_padding(model, x)
    probes.check_gradients(trial, module, lambda: model(x, model.lengths), {})
    if trial.watch.saw("gru", "gru_cell", "rnn_tanh", "rnn_relu", "rnn_tanh_cell", "rnn_relu_cell"):
        FEEDBACK.report(trial, "not_an_lstm")
    if 0 < weights.count(module) == weights.count(trial.build(HIDDEN + 8)):
        FEEDBACK.report(trial, "argument_ignored__size", name="hidden_dim")


def _ignored_end(model: Classifier) -> str:
    """Return the end of a string that never matters, if any. Weights are redrawn, since a ReLU may be inactive."""
    x = torch.tensor([[0.0, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
    ignored = {"first": 1, "last": 2}  # the row in which that bit of row 0 is flipped
    for _ in range(10):
        (logits,) = model(x)
        ignored = {end: row for end, row in ignored.items() if close(logits[row], logits[0], 2e-5)}
        if not ignored:
            return ""
        weights.randomise(model.module, model.trial.generator)
    return max(ignored)


def _check_padding(model: Classifier, x: Tensor) -> None:
    """Compare each padded string with the string alone. Zeros keep the parity, so accuracy cannot show this."""
    is_real = real_tokens(model.lengths)
    padded = [model(x.where(is_real, fill), model.lengths)[0] for fill in (0.0, 1.0)]
    longer = nn.functional.pad(x * is_real, (0, 2))
    if not probes.failure_of(model, longer, model.lengths):
        padded.append(model(longer, model.lengths)[0])
    for row, length in enumerate(model.lengths):
        alone = x[row, :length].expand(3, -1)
        if model.trial.mistaken and probes.failure_of(model, alone):
            continue
        if not all(close(logits[row], model(alone)[0][0]) for logits in padded):
            return FEEDBACK.report(model.trial, "ignores_lengths", length=length)


SIGNATURE = "class (hidden_dim=64) with forward(x (B,T) floats, lengths) -> (B,2)"
PARITY = Exercise("parity-lstm", SIGNATURE, references.ParityLSTM, _probe)
