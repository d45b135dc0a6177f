"""Probes for any head that turns a hidden state for each token into a logit for each class."""

from torch import Tensor, nn

from labkit.checks import Trial, close, probes
from labkit_exercises.shared import batches
from labkit_exercises.shared.masks import real_tokens

WIDTH, CLASSES, LENGTHS = 7, 3, (6, 2, 4, 1, 5)


def random_batch(trial: Trial, lengths: tuple[int, ...] = LENGTHS) -> tuple[Tensor, Tensor]:
    """Return random hidden states for texts of these lengths, and their padding mask."""
    mask = real_tokens(lengths)
    return trial.randn(*mask.shape, WIDTH), mask


def check_head(trial: Trial, module: nn.Module) -> probes.Run:
    """Check a head's shapes, raw logits, independent rows and gradients. Return a function that runs it."""

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        logits = batches.shaped(trial.call(module, *inputs), inputs, logits=(len(inputs[0]), CLASSES))
        probes.expect_finite(logits)
        return logits

    states, mask = inputs = random_batch(trial)
    if batches.are_probabilities(run(*inputs)[0]):
        batches.FEEDBACK.report(trial, "softmax_before_ce")
    if probes.is_repeatable(trial, run, inputs) and probes.mixes_batch(run, inputs, random_batch(trial)):
        batches.FEEDBACK.report(trial, "batch_mixed")
    batches.check_small_batches(trial, run, inputs)
    probes.check_gradients(trial, module, lambda x: run(x, mask), {"the hidden states": states})
    return run


def positions_read(trial: Trial, run: probes.Run) -> list[list[int]]:
    """Return, for each text, the positions whose hidden states affect its logits."""
    states, mask = random_batch(trial)
    (before,) = run(states, mask)
    read: list[list[int]] = [[] for _ in LENGTHS]
    for position in range(max(LENGTHS)):
        changed = states.clone()
        changed[:, position] += 3 * trial.randn(len(LENGTHS), WIDTH)
        for row, after in enumerate(run(changed, mask)[0]):
            if not close(after, before[row]):
                read[row].append(position)
    return read
