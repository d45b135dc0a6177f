"""The check of a language model's training loop, which must be able to resume."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from labkit.checks import Exercise, Trial
from labkit_exercises.lab7.clip_gradients import clip_gradients
from labkit_exercises.shared.feedback import Feedback, compare

TOKENS, STEPS = 7, 5
FAULTS = Feedback(
    starts_afresh="Called again, your loop begins at step 0. How many steps does `losses` say are done?",
    schedule_ignored='The learning rate never changes. The optimizer reads it from each group\'s "lr".',
    rate_set_late="You set the learning rate after the update, so each step uses the previous step's rate.",
    rate_compounds="You multiply the previous step's learning rate by the factor, so the factors accumulate.",
    peak_ignored='You use the factor as the learning rate. It is a fraction of each group\'s "peak".',
    one_group="Only the first parameter group follows the schedule.",
    step_off_by_one="Each step gets the next step's factor. Steps count from 0.",
    first_batch_only="Every step trains on batch 0. What do you pass to `batch`?",
    unshifted_targets="The targets are the inputs, so the model learns to copy. It should predict the next token.",
    inputs_shifted="The model is trained to predict the previous token. Which end of the window do the inputs lose?",
    softmax_before_ce="The softmax is applied twice, because cross_entropy has its own. Pass it the logits.",
    sum_not_mean="Your loss is the sum over the targets, not their mean.",
    no_zero_grad="Each step's gradient is added to the previous one's. What clears .grad?",
    cleared_once="You clear the gradients once, outside the loop. Every step needs fresh gradients.",
    rows_shifted="Each window's targets are the next window. Which axis holds the positions?",
    last_target_only="Only each window's last target counts. The loss should cover every position.",
    view_not_transpose="Your reshape to (B, V, T) mixes up the logits. A reshape cannot swap two axes.",
    no_log_softmax="nll_loss takes log-probabilities, but the model returns logits. See cross_entropy.",
    not_clipped="The optimizer gets the unclipped gradient. Between which two calls does clipping belong?",
)
FEEDBACK = Feedback(
    limit_passed="You pass `clip` more than the parameters. It already knows its limit.",
    no_step="The parameters never change. Check the order of the backward pass, the step and clearing the gradients.",
    losses_not_kept="`losses` stays empty. Append to the list that you are given.",
    wrong_return="`losses` holds {loss!r:.60}, not a number. If you use `.item`, remember its brackets.",
    graph_kept="You keep each loss as a tensor, which can keep its graph in memory. See .item().",
    wrong_step_count="Asked to reach step 2 and then step {steps}, you record {count} losses. `steps` is the total.",
    wrong_step_given="Over steps 0 to {last}, you call `{name}` with {given}. Each step should pass its own number.",
    wrong_values="The parameters or the losses differ from those of the listed steps. Check them, and their order.",
)


def train(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    batch: Callable[[int], Tensor],
    factor: Callable[[int], float],
    clip: Callable[[Iterable[Tensor]], Any],
    losses: list[float],
    steps: int,
) -> None:
    _loop("", model, optimiser, batch, factor, clip, losses, steps)


def _loss(fault: str, model: nn.Module, ids: Tensor) -> Tensor:
    inputs, targets = {
        "unshifted_targets": (ids[:, :-1], ids[:, :-1]),
        "inputs_shifted": (ids[:, 1:], ids[:, :-1]),
        "rows_shifted": (ids[:-1], ids[1:]),
        "last_target_only": (ids[:, -2:-1], ids[:, -1:]),  # the check's model reads each token alone
    }.get(fault, (ids[:, :-1], ids[:, 1:]))
    logits = model(inputs)
    if fault == "view_not_transpose":
        logits = logits.reshape(len(logits), logits.size(2), -1).mT
    logits = logits.softmax(2) if fault == "softmax_before_ce" else logits
    loss_fn = F.nll_loss if fault == "no_log_softmax" else F.cross_entropy
    reduction = "sum" if fault == "sum_not_mean" else "mean"
    return loss_fn(logits.flatten(0, 1), targets.flatten(), reduction=reduction)


def _loop(
    fault: str, model: Any, optimizer: Any, batch: Any, factor: Any, clip: Any, losses: Any, steps: int
) -> None:
    """Run the right loop, or the one with the mistake that has this tag."""

    def set_rates(step: int) -> None:
        for group in optimizer.param_groups[: 1 if fault == "one_group" else None]:
            peak = {"rate_compounds": group["lr"], "peak_ignored": 1}.get(fault, group["peak"])
            group["lr"] = peak * factor(step + (fault == "step_off_by_one"))

    first = 0 if fault == "starts_afresh" else len(losses)
    for step in range(first, steps):
        if fault not in ("schedule_ignored", "rate_set_late"):
            set_rates(step)
        loss = _loss(fault, model, batch(0 if fault == "first_batch_only" else step))
        if fault != "no_zero_grad" and (fault != "cleared_once" or step == first):
            optimizer.zero_grad()
        loss.backward()
        if fault != "not_clipped":
            clip(model.parameters())
        optimizer.step()
        if fault == "rate_set_late":
            set_rates(step)
        losses.append(loss.item())


def _probe(trial: Trial) -> None:
    initial = nn.Sequential(nn.Embedding(TOKENS, 4), nn.Linear(4, TOKENS))
    batches = torch.randint(TOKENS, (4 * STEPS, 3, 6), generator=trial.generator)
    calls: dict[str, list[int]] = {"batch": [], "factor": []}

    def batch(step: int) -> Tensor:
        calls["batch"].append(step)
        return batches[step].clone()

    def factor(step: int) -> float:
        calls["factor"].append(step)
        return 0.3 + 0.1 * step

    def clip(parameters: Iterable[Tensor], *extra: Any, **named: Any) -> float:
        if extra or named:
            raise FEEDBACK.failure("limit_passed")
        return clip_gradients(parameters, 0.1)

    def outcome(loop: Callable[..., Any]) -> tuple[Tensor, list]:
        """Return the parameters and the losses after a run that stops once and resumes."""
        model = deepcopy(initial)
        losses: list[Any] = []
        groups = [{"params": model[i].parameters(), "lr": p, "peak": p} for i, p in enumerate((0.9, 0.4))]
        optimizer = torch.optim.SGD(groups)
        for steps in (2, STEPS):
            loop(model, optimizer, batch, factor, clip, losses, steps)
        return parameters_to_vector(model.parameters()).detach(), losses

    parameters, losses = outcome(
        lambda *given: trial.guarded(trial.answer, given, f"Training to step {given[-1]}")
    )
    if torch.equal(parameters, parameters_to_vector(initial.parameters())):
        raise FEEDBACK.failure("no_step")
    if not losses:
        raise FEEDBACK.failure("losses_not_kept")
    for loss in losses:
        if not hasattr(loss, "__float__"):
            raise FEEDBACK.failure("wrong_return", loss=loss)
        if torch.is_tensor(loss):
            FEEDBACK.report(trial, "graph_kept", "off-spec")
    otherwise = FEEDBACK.finding("wrong_values")
    for name, given in calls.items():
        if set(map(str, given)) != set(map(str, range(STEPS))):
            otherwise = FEEDBACK.finding("wrong_step_given", last=STEPS - 1, name=name, given=given[:12])
    if len(losses) != STEPS:
        otherwise = FEEDBACK.finding("wrong_step_count", steps=STEPS, count=len(losses))
    mistakes = FAULTS.mistakes(**{tag: partial(outcome, partial(_loop, tag)) for tag in FAULTS.messages})
    actual = parameters, [float(loss) for loss in losses]
    compare(trial, actual, outcome(train), mistakes, otherwise, 2e-5)


LOOP = Exercise("gpt-loop", "function (model, optimiser, batch, factor, clip, losses, steps)", train, _probe)
