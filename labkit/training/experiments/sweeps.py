"""Search for good hyperparameters with Optuna, in a way that can be interrupted and resumed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from labkit import context, interrupts
from labkit.settings import LabkitError
from labkit.training.experiments import resuming
from labkit.training.experiments.progress import Status
from labkit.training.history import Validation
from labkit.training.loop import Diverged
from labkit.training.storage.sweep_file import SweepFile

Rule = Callable[[float, Sequence[float]], bool]
Space = Mapping[str, Any]
"""For each name, a list of choices, or (low, high), or (low, high, "log")."""


@dataclass(frozen=True)
class Trial:
    setting: dict[str, Any]
    losses: list[float]  # at each validation that it reached
    ending: str  # "finished", "pruned" or "diverged"


@dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`: all its `trials`, and the `best` of those that finished."""

    space: Space
    trials: list[Trial]

    @property
    def best(self) -> Trial:
        finished = [trial for trial in self.trials if trial.ending == "finished"]
        if not finished:
            raise LabkitError("No trial finished. Try lower learning rates, or a gentler pruning rule.")
        return min(finished, key=lambda trial: min(trial.losses))

    def importances(self) -> dict[str, float]:
        """Return how much each hyperparameter separates the better half of the trials from the rest (PED-ANOVA)."""
        import optuna

        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
        return optuna.importance.get_param_importances(self._study(0), evaluator=evaluator)

    def _distributions(self) -> dict[str, Any]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        return {
            name: FloatDistribution(span[0], span[1], log="log" in span)
            if isinstance(span, tuple)
            else CategoricalDistribution(span)
            for name, span in self.space.items()
        }

    def _study(self, seed: int) -> Any:
        """Return an Optuna study of the trials so far. A pruned trial counts as the lowest loss that it reached."""
        import optuna

        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces each study
        try:
            study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=6, seed=seed))
        finally:
            optuna.logging.set_verbosity(verbosity)
        space = self._distributions()
        for trial in self.trials:
            loss = math.inf if trial.ending == "diverged" else min(trial.losses)
            study.add_trial(optuna.create_trial(params=trial.setting, distributions=space, value=loss))
        return study


class _Pruned(Exception):
    pass


def sweep(
    experiment: Callable[[dict[str, Any], Callable[[Validation], None]], object],
    space: Space,
    trials: int,
    prune: Rule | None = None,
    path: Path | None = None,
) -> Sweep:
    """Call `experiment(setting, report)` until there are `trials` trials, and return them as a `Sweep`.

    Args:
        experiment: trains a model with the hyperparameters in `setting`, passing `report` as `on_validation`.
        space: for each hyperparameter, a list of choices, or (low, high), or (low, high, "log").
        prune: called at each validation with the loss and the earlier trials' losses at that point. True prunes.
        path: a file for the trials, from which the sweep can resume. They are reused only if the code, its values
            and the session's caveats are unchanged, and a replay agrees. Otherwise the sweep starts again.

    >>> batches = data.Batches([([0.0, 1.0], 1), ([1.0, 0.0], 0)])
    >>> def loss(model, x, y):
    ...     return models.cross_entropy(model(x), y)
    >>> def experiment(setting, report):
    ...     recipe = training.Recipe(steps=3, rate=setting["rate"])
    ...     training.train(nn.Linear(2, 2), batches, batches, recipe, loss=loss, on_validation=report)
    >>> list(training.sweep(experiment, {"rate": (0.001, 0.1, "log")}, trials=2).best.setting)
    ['rate']
    """
    session = context.current()
    status = Status("trials")
    found = Sweep(space, [])
    remark = ""
    file = SweepFile(Path(path), space, (experiment, prune)) if path else None
    if file:
        for record in file.earlier:
            stored = [Trial(**trial) for trial in record["trials"]]
            if experiment is None or (file.matches(record) and _repeats(stored, experiment, prune)):
                file.resume(record)
                found.trials.extend(stored)
                remark = f"{len(stored)} read from {path}"
                break
            remark = f"begun anew, since something has changed; {path} keeps the earlier trials"
    else:
        found.trials.extend(resuming.finished(experiment, space, prune, trials) or [])
    try:
        for number in range(len(found.trials), trials):
            status.count(number, trials, remark)
            setting = found._study(1000 * session.seed + number).ask(found._distributions()).params
            found.trials.append(_run_trial(experiment, setting, _pruner(prune, found.trials)))
            if file:
                with interrupts.guarded(interrupts.BRIEF):
                    file.write(list(map(asdict, found.trials)))
    except KeyboardInterrupt as stop:
        if not path:
            resuming.keep_finished(found.trials, experiment, space, prune, trials)
        stop.add_note(f"{len(found.trials)} of {trials} trials had finished. Run the cell again to carry on.")
        raise
    status.count(trials, trials, remark)
    torch.manual_seed(session.seed)  # what follows does not depend on which trials were run here
    return found


def _pruner(prune: Rule | None, earlier: list[Trial]) -> Callable[[list[float]], bool]:
    """Return a function that says whether to prune a trial that has reported some losses."""

    def ends(losses: list[float]) -> bool:
        others = [trial.losses[len(losses) - 1] for trial in earlier if len(trial.losses) >= len(losses)]
        at_the_end = len(losses) >= max((len(trial.losses) for trial in earlier), default=0)
        return bool(prune and not at_the_end and prune(losses[-1], others))

    return ends


def _run_trial(
    experiment: Callable[..., object], setting: dict[str, Any], ends: Callable[[list[float]], bool]
) -> Trial:
    losses: list[float] = []

    def report(validation: Validation) -> None:
        losses.append(validation.score.loss)
        if ends(losses):
            raise _Pruned

    torch.manual_seed(context.current().seed)
    try:
        with interrupts.guarded():
            experiment(dict(setting), report)
    except (_Pruned, Diverged) as stop:
        return Trial(setting, losses, "pruned" if isinstance(stop, _Pruned) else "diverged")
    if not losses:
        raise ValueError(
            "The experiment reported nothing: pass its second argument to train as on_validation."
        )
    return Trial(setting, losses, "finished")


def _repeats(stored: list[Trial], experiment: Callable[..., object], prune: Rule | None) -> bool:
    """Return whether the rule prunes as it did, and the best trial and the latest one's beginning repeat."""
    for index, trial in enumerate(stored):
        ends = _pruner(prune, stored[:index])
        stops = [count for count in range(1, len(trial.losses) + 1) if ends(trial.losses[:count])]
        if stops != [len(trial.losses)] * (trial.ending == "pruned"):
            return False
    if not stored:
        return False
    finished = [trial for trial in stored if trial.ending == "finished"]
    latest, best = stored[-1], min(finished, key=lambda trial: min(trial.losses), default=stored[0])
    if latest is not best and _run_trial(experiment, latest.setting, bool).losses != latest.losses[:1]:
        return False
    return _run_trial(experiment, best.setting, _pruner(prune, stored[: stored.index(best)])) == best
