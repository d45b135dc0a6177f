"""The exercise `mean-head`: a classification head on the mean of the hidden states."""

from torch import Tensor, nn

from labkit.checks import Exercise, Failure, Trial, close, probes, weights
from labkit_exercises.shared import classifier_heads as heads
from labkit_exercises.shared.classifier_heads import CLASSES, LENGTHS, WIDTH


class MeanHead(nn.Module):
    def __init__(self, width: int, hidden: int, n_classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, hidden)
        self.score = nn.Linear(hidden, n_classes)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        shares = mask / mask.sum(1, keepdim=True)
        return self.score(self.hidden((shares[..., None] * states).sum(1)).relu())


def _check_pooling(trial: Trial, run: probes.Run, states: Tensor, mask: Tensor) -> None:
    """A text must get the same logits as a text of one token whose hidden state is the mean."""
    total = (states * mask[..., None]).sum(1, keepdim=True)
    (logits,) = run(states, mask)
    (of_mean,) = run(total / mask.sum(1)[:, None, None], mask[:, :1])
    if close(logits, of_mean):
        return
    if not close(logits[:1], run(states[:1], mask[:1])[0]):
        trial.wrong("batch_mixed", "A text's logits depend on its batch. Does each have its own denominator?")
    elif close(logits[0], of_mean[0]):  # the row with no padding
        trial.wrong("pad_in_mean", "Padding is out of your sum, but you still divide by the padded length.")
    elif close(logits, run(total, mask[:, :1])[0]):
        trial.wrong("sum_not_mean", "Your pooled vector grows with the sentence's length, so it is a sum.")
    else:
        trial.off_spec("not_a_mean", "A text's logits are not those of its mean hidden state. Pool first.")


def _probe(trial: Trial) -> None:
    module = trial.build(WIDTH, 11, CLASSES)
    states, mask = heads.random_batch(trial)
    if failure := probes.failure_of(trial.call, module, states, mask):
        raise Failure("flatten_not_mean", failure.text) if trial.watch.saw("flatten") else failure
    run = heads.check_head(trial, module)
    read = heads.positions_read(trial, run)
    if any(max(positions, default=0) >= n for n, positions in zip(LENGTHS, read, strict=True)):
        trial.wrong("pad_in_mean", "Changing the padding's hidden states changed the logits. Use the mask.")
    elif read != [list(range(n)) for n in LENGTHS]:
        trial.wrong("not_a_mean", f"Of six real tokens, only those at positions {read[0]} affect the logits.")
    else:
        _check_pooling(trial, run, states, mask)
    if close(run(4 * states, mask)[0] + run(-4 * states, mask)[0], 2 * run(0 * states, mask)[0], scale=10):
        trial.wrong("no_activation", "Your head is linear: two layers with no activation act as one.")
    if weights.count(trial.build(WIDTH, 13, CLASSES)) == weights.count(module):
        trial.off_spec("argument_ignored", "Changing `hidden` does not change the number of weights.")


SIGNATURE = "class (width, hidden, n_classes) with forward(states (B,T,width), mask (B,T)) -> (B,n_classes)"
MEAN = Exercise("mean-head", SIGNATURE, MeanHead, _probe)
