"""The exercise `training-loop`. Each step must use one batch's gradient, and each epoch every batch once."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.checks import Exercise, Trial, close, probes
from labkit.training import loop
from labkit_exercises.shared.feedback import Feedback, first
from labkit_exercises.shared.loop_spy import MAX_STEPS, Problem, Update, flat

BINARY_LOSSES = ("binary_cross_entropy", "binary_cross_entropy_with_logits")
LOSSES = ("cross_entropy", "nll_loss", "mse_loss", "l1_loss", *BINARY_LOSSES)
FEEDBACK = Feedback(
    off_spec=["gradient_clipped", "rate_changed", "stops_early"],
    warnings=["graph_kept", "shapes_assumed"],
    loss_arguments_swapped="loss_fn got the labels first and the logits second. In which order does it take them?",
    argmax_before_loss="loss_fn got integers where it expects logits. An argmax has no gradient.",
    trains_a_copy="A copy of the model ran, and the model that you were given got no gradient. Train that one.",
    nothing_trained="The model that you were given never ran on a batch. Do your loops run, and on that model?",
    loss_detached="You call backward, but no gradient reaches the weights, so the loss is detached from them. Look "
    "for .item(), .detach(), torch.tensor(...) or no_grad between the model and backward.",
    no_backward="The model ran, but no gradient was computed. Which method fills in each weight's .grad, and do you "
    "call it with its brackets?",
    own_optimiser="The weights changed, but not through the optimizer that you were given. The caller chooses that.",
    no_step="Gradients were computed, but the weights never changed. Which method applies a gradient, and do you call "
    "it with its brackets?",
    step_before_backward="The optimizer's first step came before any gradient was computed. What does a step need?",
    loss_accumulated="A backward pass went through a loss from before the last step. Do you differentiate a running "
    "total, or compute the loss only once? A total for display needs only plain numbers.",
    zero_grad_before_step="A gradient was computed, but it was zero again at the step. Where do you reset it?",
    no_zero_grad="The first step is right, but later steps use the sum of all gradients so far, because backward adds "
    "to .grad. What resets it?",
    zero_grad_once_an_epoch="The first step of each epoch is right, but the others use the sum of that epoch's "
    "gradients. How often must they be reset?",
    step_outside_loop="There are several batches for each optimizer step. Which lines are inside your loop over "
    "batches?",
    extra_steps="The optimizer took two steps with one gradient. Each batch should get one step.",
    own_loss="The gradient does not come from the loss_fn that you were given. The caller chooses the loss.",
    wrong_sign="Each gradient has the wrong sign, so the loss will rise. The optimizer already subtracts the gradient.",
    gradient_scaled="The gradient has the right direction but the wrong size. loss_fn is already a mean over the "
    "batch. Do you rescale it, or call backward twice?",
    wrong_gradient="A step's gradient is not that of loss_fn on any one batch. Do the inputs, logits, labels and loss "
    "each reach the next stage unchanged, with nothing added?",
    gradient_clipped="You clip or shrink the gradient before the step. That can help, but this loop should not do it.",
    early_return="You took one step and stopped. Is there a return or a break inside your loops?",
    first_batch_only="You trained only on the first batch. Look for a break, a continue or a fixed index.",
    last_batch_only="You trained only on the last batch. Which lines are inside your loop over batches?",
    loops_swapped="You repeat each batch before you go on to the next. Which loop should be the outer one?",
    batches_skipped="You trained on the batches {order}, but an epoch should use each batch once.",
    epochs_off_by_one="Where does your range start and stop?",
    epochs_ignored__once="Is there a loop over epochs? Do you leave it early, or exhaust an iterator in the first?",
    epochs_ignored="What ends your outer loop?",
    eval_mode_left_on="The model was trained in evaluation mode, which switches dropout off. If you call "
    "model.eval(), what switches it back?",
    rate_changed="You change the optimizer's learning rate. Leave that to the caller.",
    weights_changed="Every gradient is right, but the weights are not where those steps lead. Do you also change or "
    "reset the weights, or the optimizer's state?",
    graph_kept="You keep each loss as a tensor, and with it its autograd graph, so memory grows with every step. To "
    "add up or list the losses, take .item() first.",
    shapes_assumed="Your loop trains a classifier, but it will crash on the tagger in 1c. Pass x, the logits and y on "
    "unchanged, and assume nothing about their axes, even in what you log. {crash.text}",
    stops_early="With a tiny, constant loss and a batch of one, you took {taken} of {wanted} steps. Take them all, "
    "because the caller decides when to stop.",
)


def train(
    model: nn.Module, batches: Iterable, loss_fn: Callable, optimiser: torch.optim.Optimizer, epochs: int
) -> None:
    model.train()
    for _ in range(epochs):
        for x, y in batches:
            optimiser.zero_grad()
            loss_fn(model(x), y).backward()
            optimiser.step()


def _run(trial: Trial, problem: Problem, epochs: int) -> None:
    """Run the loop, and raise whatever stopped it from taking steps with gradients."""
    record = problem.record
    start = flat(problem.model)
    batches = [(x.clone(), y.clone()) for x, y in problem.batches]
    arguments = (problem.model, batches, problem.loss_fn, problem.optimizer, epochs)
    doing = f"Training on {len(batches)} batch(es) for {epochs} epoch(s)"
    crash = probes.failure_of(trial.guarded, trial.answer, arguments, doing)
    events = record.events
    has_gradient = "gradient" in events
    lacks_backward = crash and getattr(crash.__cause__, "name", "") == "backward"
    tried_backward = trial.watch.saw("backward", "grad") or lacks_backward
    stepped_first = record.updates and record.updates[0].fresh is None
    key = first(
        loss_arguments_swapped="swapped" in events,
        argmax_before_loss="integer logits" in events,
        step_before_backward=stepped_first and (has_gradient or "old loss used" in events),
        loss_accumulated="old loss used" in events,
        trains_a_copy=not has_gradient and "copy ran" in events,
        loss_detached=not has_gradient and "forward" in events and tried_backward,
        own_loss=crash and "loss called" not in events and trial.watch.saw(*LOSSES),
    )
    FEEDBACK.stop(key)
    if len(record.updates) > MAX_STEPS:
        seen = f"{doing} took over {MAX_STEPS} steps, and was stopped."
        raise FEEDBACK.failure("epochs_ignored", seen=seen)
    if crash:
        raise crash
    if not has_gradient:
        raise FEEDBACK.failure("no_backward" if "forward" in events else "nothing_trained")
    if not record.updates:
        raise FEEDBACK.failure("no_step" if close(flat(problem.model), start) else "own_optimiser")


def _find(gradient: Tensor, by_batch: Tensor) -> int | None:
    return next((batch for batch, row in enumerate(by_batch) if close(gradient, row)), None)


def _batch_of(trial: Trial, problem: Problem, update: Update) -> int:
    """Return the batch whose gradient an update used, or raise the reason why there is none."""
    by_batch = problem.gradients(update.start)
    if (batch := _find(update.gradient, by_batch)) is not None:
        return batch
    if (fresh := update.fresh) is None:
        raise FEEDBACK.failure("extra_steps")
    if not update.gradient.any():
        raise FEEDBACK.failure("zero_grad_before_step")
    if (batch := _find(fresh, by_batch)) is None:
        shares = fresh @ by_batch.pinverse()
        key = first(
            own_loss="loss used" not in problem.record.events,
            softmax_before_ce="probabilities" in problem.record.events,
            wrong_sign=_find(-fresh, by_batch) is not None,
            gradient_scaled=_find(F.normalize(fresh, dim=0), F.normalize(by_batch)) is not None,
            step_outside_loop=close(shares @ by_batch, fresh),
        )
        raise FEEDBACK.failure(key or "wrong_gradient")
    if (update.gradient * fresh >= 0).all() and (update.gradient.abs() <= fresh.abs() + 1e-6).all():
        FEEDBACK.report(trial, "gradient_clipped")
        return batch
    pairs = pairwise(problem.record.updates)
    stale = [b.fresh is not None and close(b.gradient, a.gradient + b.fresh) for a, b in pairs]
    within_epoch = [step % len(problem.batches) > 0 for step in range(1, len(stale) + 1)]
    key = first(
        wrong_gradient=not any(stale), zero_grad_once_an_epoch=stale == within_epoch and not all(stale)
    )
    raise FEEDBACK.failure(key or "no_zero_grad")


def _count_epochs(order: list[int], problem: Problem, epochs: int) -> int:
    """Return the number of epochs that were run. Each must use every batch once, in any order."""
    count = len(problem.batches)
    every = list(range(count))
    if all(sorted(order[start : start + count]) == every for start in range(0, len(order), count)):
        return len(order) // count
    key = first(
        early_return=order == [0],
        first_batch_only=set(order) == {0},
        step_outside_loop=set(order) == {count - 1} and problem.record.losses > len(order),
        last_batch_only=set(order) == {count - 1},
        loops_swapped=order == sorted(every * epochs),
    )
    seen = f"There were {count} batches and {epochs} epochs."
    raise FEEDBACK.failure(key or "batches_skipped", seen=seen, order=order)


def _check_epochs(counts: dict[int, int]) -> None:
    """Compare the numbers of epochs that were asked for (the keys) with those that were run."""
    errors = {run - asked for asked, run in counts.items()}
    if errors != {0}:
        seen = " and ".join(f"{run} for epochs={asked}" for asked, run in counts.items())
        key = first(epochs_off_by_one=errors in ({1}, {-1}), epochs_ignored__once=set(counts.values()) == {1})
        raise FEEDBACK.failure(key or "epochs_ignored", seen=f"The number of epochs that you ran was {seen}.")


class _TinyLoss(nn.CrossEntropyLoss):
    """A loss for logits (B, T, tags), which is so small that a loop that stops at a low loss will stop."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return 1e-6 * super().forward(input.transpose(1, 2), target)


def _check_on_a_tagger(trial: Trial) -> None:
    """Train a model whose axes all have different sizes, so that no assumption about them holds by chance."""
    tags, length, epochs = 5, 7, 12
    model = nn.Sequential(nn.Embedding(11, tags))
    batches = [tuple(torch.randint(tags, (2, size, length), generator=trial.generator)) for size in (3, 1)]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    steps = []
    optimizer.register_step_post_hook(lambda *_: steps.append(1))
    doing = "Training on ids (B, T), with logits (B, T, tags) and a last batch of one,"
    arguments = model, batches, _TinyLoss(), optimizer, epochs
    if crash := probes.failure_of(trial.guarded, trial.answer, arguments, doing):
        FEEDBACK.report(trial, "shapes_assumed", crash=crash)
    elif len(steps) < 2 * epochs:
        FEEDBACK.report(trial, "stops_early", taken=len(steps), wanted=2 * epochs)


def _probe(trial: Trial) -> None:
    counts = {}
    for n_batches, epochs in ((5, 3), (3, 4), (1, 1)):
        problem = Problem(trial, n_batches)
        _run(trial, problem, epochs)
        order = [_batch_of(trial, problem, update) for update in problem.record.updates]
        counts[epochs] = _count_epochs(order, problem, epochs)
        for key in sorted(problem.record.events & {"eval_mode_left_on", "graph_kept"}):
            FEEDBACK.report(trial, key)
        if problem.optimizer.param_groups[0]["lr"] != problem.optimizer.defaults["lr"]:
            FEEDBACK.report(trial, "rate_changed")
        elif not close(flat(problem.model), problem.replayed()):
            FEEDBACK.report(trial, "weights_changed")
        if len(counts) > 1:
            _check_epochs(counts)
    if not trial.mistaken:
        _check_on_a_tagger(trial)


SIGNATURE = "function (model, batches, loss_fn, optimiser, epochs)"
TRAINING_LOOP = Exercise("training-loop", SIGNATURE, train, _probe, (loop.learn,))
