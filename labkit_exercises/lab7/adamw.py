"""The check of AdamW, which gives the optimizer known gradients and compares the parameters after each step."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam as functional_adam
from torch.optim.adamw import adamw as functional_adamw

from labkit.checks import Exercise, Failure, Mistake, Trial, close, probes
from labkit_exercises.shared.feedback import Feedback, compare

SHAPES = ((3, 5), (4,), (2, 3, 2), (3, 5))
STEPS = 6
TOLERANCE = 5e-5
SETTINGS: dict[str, Any] = {"lr": 0.1, "betas": (0.7, 0.9), "eps": 1e-10, "weight_decay": 0.3}
FEEDBACK = Feedback(
    finished_part="Your class inherits from PyTorch's finished Adam. Start from torch.optim.Optimizer.",
    not_an_optimiser="Your class is not a torch.optim.Optimizer, so a learning-rate schedule cannot use it.",
    crash="Your __init__ never calls super().__init__(params, defaults).",
    update_tracked="Autograd is recording your update, and refuses it. See torch.no_grad. {error}",
    not_in_place="The update never reaches the parameters. `p = p - ...` makes a new tensor; change p in place.",
    parameters_skipped="After {steps} steps, only some parameters are updated: tensors {idle} of {count} never follow "
    "their gradients. Check the indentation of both loops, and look for a `return` or `break` inside them.",
    first_step_skipped="Your later steps follow the gradient, but the first step does nothing with it. Are the "
    "averages and the parameter also updated in the step that creates the state?",
    no_bias_correction="A moving average that started at 0 is used as it is. Both need a bias correction.",
    wrong_bias_correction="The moving averages are right, but their bias corrections are not. Check which beta each "
    "one uses, where the power t goes, and whether the square root comes before or after the correction.",
    step_not_counted="Your bias correction is the same at every step. Is t increased, stored and used as a power?",
    step_off_by_one="Your bias correction is off by one step. What is t in a parameter's first update?",
    step_shared="Your t increases with every tensor, not with every step. Keep a count in each parameter's state.",
    step_from_zero="The first step divides by zero. What is the bias correction when t is 0?",
    state_lost="Each step starts a moving average from 0 again. Is the new value stored in the state?",
    state_shared="One tensor alone is updated correctly, but several are not. Does each have its own state? {error}",
    correction_stored="The first step is right, but you store the corrected averages, so they are corrected again.",
    state_overwritten="You store the square root of the second moment in place of the moment. Look for sqrt_().",
    betas_swapped="Your betas are swapped. The first is for the gradients, and the second for their squares.",
    wrong_average="A moving average is wrong. Check the weights of its old value and of the new gradient term.",
    rate_compounds="Each tensor's learning rate includes the previous tensor's correction. Do you overwrite lr?",
    negative_average="The second moment becomes negative, so it has no square root. Is the gradient squared? Are m "
    "and v separate tensors, or two names for one?",
    root_missed="You divide by the second moment, not by its square root.",
    halved_not_rooted="You halve the second moment instead of taking its square root: `v**1/2` is `(v**1) / 2`.",
    weight_counted_twice="The formula gives the new parameter, but you add it to the old one or subtract it.",
    no_momentum="Your step follows the current gradient alone. Where is the first moment used?",
    wrong_sign="Your parameters move in the direction of the gradient, so the loss will rise. Check the sign.",
    wrong_values="Without weight decay, a parameter is first wrong after step {step}. Do you use the lr and betas "
    "that you are given, and keep both moving averages unchanged between steps?",
    l2_not_decoupled="The weight decay is added to the gradient, so it passes through the moving averages. That is "
    "Adam with an L2 penalty; AdamW shrinks the parameter itself.",
    no_weight_decay="weight_decay has no effect. Is the decayed parameter written back?",
    decay_not_scaled="The parameters shrink by weight_decay at each step, whatever the learning rate is.",
    decay_sign="Your weight decay makes the parameters grow. Check its sign.",
    decay_corrected="Your weight decay is scaled by the bias-corrected learning rate, not by the plain one.",
    wrong_decay="Your weight decay differs from the formula. Is it applied to every parameter, once in each step?",
    eps_inside_root="Your eps is under the square root, where 1e-8 acts as 1e-4 and slows small gradients.",
    eps_ignored="The eps that you are given has no effect. What keeps the denominator above 0?",
    eps_misplaced="Your steps are wrong when eps is large. Check the brackets around the denominator.",
    rate_renamed='Your groups store the learning rate as "{key}". A schedule sets "lr", so it would have no effect.',
    group_settings_ignored='A schedule changed group["lr"] between steps, but your update or weight decay did not '
    "follow it. Read the learning rate from the group at every step.",
    group_settings_ignored__second="A second group with its own {name} is updated wrongly. Read each setting from "
    "the parameter's own group.",
    grad_none="A frozen or unused parameter has a .grad of None. Skip it, and still update the others. {error}",
    one_count="A parameter that misses some steps is not updated as in PyTorch, which counts each parameter's steps.",
    zero_gradient="A parameter whose gradient is 0 is updated wrongly. It should still decay, and do nothing else.",
    state_not_saved="Your optimizer would not resume from its state_dict. Keep all of its state in self.state[p].",
)


class AdamW(torch.optim.Optimizer):
    def __init__(
        self, params: Iterable, lr: float, betas: tuple[float, float], eps: float, weight_decay: float
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in (p for p in group["params"] if p.grad is not None):
                if not (state := self.state[p]):
                    state.update(t=0, m=torch.zeros_like(p), v=torch.zeros_like(p))
                t = state["t"] = state["t"] + 1
                m = state["m"].lerp_(p.grad, 1 - beta1)
                v = state["v"].lerp_(p.grad.square(), 1 - beta2)
                denominator = (v / (1 - beta2**t)).sqrt_().add_(group["eps"])
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.addcdiv_(m, denominator, value=-group["lr"] / (1 - beta1**t))


class State(NamedTuple):
    """The values that a formula may use in one step of one parameter."""

    p: Tensor
    g: Tensor
    m: Tensor
    v: Tensor
    t: int
    position: int  # among the optimizer's parameters
    lr: float
    b1: float
    b2: float
    eps: float
    decay: float


# A step has six stages. Every variant, right or wrong, replaces some of them.
Stages = dict[str, Callable[..., Any]]


def _correction(s: State) -> float:
    return (1 - s.b2**s.t) ** 0.5 / (1 - s.b1**s.t)


def _counting(count: Callable[[State], int]) -> Stages:
    return {"corrections": lambda s: (1 - s.b1 ** count(s), 1 - s.b2 ** count(s))}


def _shrinking(fraction: Callable[[State], float]) -> list[Stages]:
    """Return the two ways to shrink a parameter by this fraction: before its update, and after it."""
    return [
        {"move": lambda s, update: s.p * (1 - fraction(s)) - s.lr * update},
        {"move": lambda s, update: (s.p - s.lr * update) * (1 - fraction(s))},
    ]


DECAY_BEFORE, DECAY_AFTER = _shrinking(lambda s: s.lr * s.decay)
RIGHT: Stages = DECAY_BEFORE | {
    "gradient": lambda s: s.g,
    "averages": lambda s: (s.g.lerp(s.m, s.b1), s.g.square().lerp(s.v, s.b2)),
    "kept": lambda s, corrected: (s.m, s.v),
    "corrections": lambda s: (1 - s.b1**s.t, 1 - s.b2**s.t),
    "direction": lambda s, m, v: m / (v.sqrt() + s.eps),
}
DECAY_ONLY: Stages = {"direction": lambda s, m, v: 0}
NO_DECAY: Stages = {"move": lambda s, u: s.p - s.lr * u}
L2: Stages = {"gradient": lambda s: s.g + s.decay * s.p}
# The Adam paper's faster form adds eps before the bias correction.
EPS_FIRST: Stages = {"direction": lambda s, m, v: m / (v.sqrt() + s.eps / (1 - s.b2**s.t) ** 0.5)}
NEW_STATE = _counting(lambda s: 1) | {"kept": lambda s, _: (0 * s.m, 0 * s.v)}
UPDATE_MISTAKES: dict[str, list[Stages]] = {
    "no_bias_correction": [
        {"corrections": lambda s: (1, 1)},
        {"corrections": lambda s: (1 - s.b1**s.t, 1)},
        {"corrections": lambda s: (1, 1 - s.b2**s.t)},
    ],
    "wrong_bias_correction": [
        {"corrections": lambda s: (1 - s.b1**s.t, 1 - s.b1**s.t)},
        {"corrections": lambda s: (1 - s.b2**s.t, 1 - s.b2**s.t)},
        {"corrections": lambda s: (1 - s.b2**s.t, 1 - s.b1**s.t)},
        {"corrections": lambda s: (1 - s.b1**s.t, (1 - s.b2**s.t) ** 2)},
        {"corrections": lambda s: (1 - s.b1**s.t, (1 - s.b2**s.t) ** 0.5)},
        {"corrections": lambda s: (1 / (1 - s.b1**s.t), 1 / (1 - s.b2**s.t))},
        {"corrections": lambda s: ((1 - s.b1) ** s.t, (1 - s.b2) ** s.t)},
    ],
    "step_not_counted": [_counting(lambda s: 1), _counting(lambda s: 2)],
    "step_off_by_one": [_counting(lambda s: s.t + 1), _counting(lambda s: max(s.t - 1, 1))],
    "step_shared": [_counting(lambda s: (s.t - 1) * len(SHAPES) + s.position + 1)],
    "state_lost": [
        {"kept": lambda s, _: (0 * s.m, 0 * s.v)},
        {"kept": lambda s, _: (0 * s.m, s.v)},
        {"kept": lambda s, _: (s.m, 0 * s.v)},
        NEW_STATE,
    ],
    "correction_stored": [{"kept": lambda s, corrected: corrected}],
    "state_overwritten": [{"kept": lambda s, _: (s.m, s.v.sqrt())}],
    "betas_swapped": [
        {
            "averages": lambda s: (s.g.lerp(s.m, s.b2), s.g.square().lerp(s.v, s.b1)),
            "corrections": lambda s: (1 - s.b2**s.t, 1 - s.b1**s.t),
        }
    ],
    "wrong_average": [
        {"averages": lambda s: (s.m.lerp(s.g, s.b1), s.v.lerp(s.g.square(), s.b2))},
        {"averages": lambda s: (s.m + s.g.lerp(s.m, s.b1), s.g.square().lerp(s.v, s.b2))},
        {"averages": lambda s: (s.m + s.g.lerp(s.m, s.b1), s.v + s.g.square().lerp(s.v, s.b2))},
        {"averages": lambda s: (s.b1 * s.m + s.g, s.b2 * s.v + s.g.square())},
        {"averages": lambda s: (s.g.lerp(s.m, s.b1), s.g.square().lerp(s.v, s.b1))},
        {"averages": lambda s: (s.g.lerp(s.m, s.b1), s.g.abs().lerp(s.v, s.b2))},
    ],
    "rate_compounds": [{"direction": lambda s, m, v: _correction(s) ** s.position * m / (v.sqrt() + s.eps)}],
    "root_missed": [{"direction": lambda s, m, v: m / (v + s.eps)}],
    "halved_not_rooted": [{"direction": lambda s, m, v: m / (v / 2 + s.eps)}],
    "weight_counted_twice": [{"move": lambda s, u, n=n: s.p + n * RIGHT["move"](s, u)} for n in (1, -1)],
    "no_momentum": [{"direction": lambda s, m, v: s.g / (v.sqrt() + s.eps)}],
    "wrong_sign": [{"direction": lambda s, m, v: -m / (v.sqrt() + s.eps)}],
}
DECAY_MISTAKES: dict[str, list[Stages]] = {
    "l2_not_decoupled": [L2 | NO_DECAY, L2],
    "no_weight_decay": [NO_DECAY],
    "decay_not_scaled": _shrinking(lambda s: s.decay),
    "decay_sign": _shrinking(lambda s: -s.lr * s.decay),
    "decay_corrected": _shrinking(lambda s: s.lr * _correction(s) * s.decay)
    + _shrinking(lambda s: s.lr / (1 - s.b1**s.t) * s.decay),
}
EPS_MISTAKES: dict[str, list[Stages]] = {
    "eps_inside_root": [
        {"direction": lambda s, m, v: m / (v + s.eps).sqrt()},
        {"direction": lambda s, m, v: m / (v + s.eps / (1 - s.b2**s.t)).sqrt()},
    ],
    "eps_ignored": [{"direction": lambda s, m, v: m / v.sqrt()}],
}


class Run(NamedTuple):
    """The initial parameters, their gradients at each step, and the optimizer's settings."""

    start: Sequence[Tensor]
    gradients: Sequence[Sequence[Any]]
    settings: dict[str, Any] = SETTINGS
    last_group: dict[str, Any] = {}  # settings that only the last parameter has
    rates: Sequence[float] = ()  # the learning rate at each step, as a schedule would set it
    keys: dict[str, str] = {}  # the answer's keys for the settings that it renames

    def predict(self, changes: Stages) -> Tensor:
        """Return all the parameters after each step, (steps, N), by the right formula with these changes."""
        stage = RIGHT | changes
        history = []
        states: list[tuple[Any, ...]] = [(p, 0 * p, 0 * p, 0) for p in self.start]
        for step, gradients in enumerate(self.gradients):
            for i, g in enumerate(gradients):
                if g is None:
                    continue
                own = self.settings | (self.last_group if i == len(states) - 1 else {})
                p, m, v, t = states[i]
                lr = self.rates[step] if self.rates else own["lr"]
                s = State(p, g, m, v, t + 1, i, lr, *own["betas"], own["eps"], own["weight_decay"])  # type: ignore[call-arg]
                m, v = stage["averages"](s._replace(g=stage["gradient"](s)))
                s = s._replace(m=m, v=v)
                c1, c2 = stage["corrections"](s)
                p = stage["move"](s, stage["direction"](s, m / c1, v / c2))
                states[i] = (p, *stage["kept"](s, (m / c1, v / c2)), t + 1)
            history.append(torch.cat([p.flatten() for p, *_ in states]))
        return torch.stack(history)

    def fits(self, history: Tensor, changes: Stages) -> bool:
        return close(history, self.predict(changes), TOLERANCE)

    def mistakes(self, variants: dict[str, list[Stages]], base: Stages) -> list[Mistake]:
        formulas = {tag: [partial(self.predict, base | each) for each in variants[tag]] for tag in variants}
        return FEEDBACK.mistakes(**formulas)


def _build(trial: Trial, run: Run, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    own = {run.keys.get(name, name): value for name, value in run.last_group.items()}
    given = [{"params": parameters[:-1]}, {"params": parameters[-1:], **own}] if own else iter(parameters)
    if inspect.signature(trial.answer).parameters.keys() >= run.settings.keys():  # in any order
        optimizer = trial.guarded(partial(trial.answer, **run.settings), (given,), "Building it")
    else:
        optimizer = trial.guarded(trial.answer, (given, *run.settings.values()), "Building it")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise FEEDBACK.failure("not_an_optimiser")
    if not hasattr(optimizer, "param_groups"):
        raise FEEDBACK.failure("crash")
    return optimizer


def _observe(trial: Trial, run: Run, reload_at: int | None = None) -> Tensor:
    """Return all the parameters after each of the answer's steps, (steps, N)."""
    parameters = [nn.Parameter(p.clone()) for p in run.start]
    optimizer = _build(trial, run, parameters)
    history = []
    for step, gradients in enumerate(run.gradients):
        if step == reload_at:
            saved = deepcopy(optimizer.state_dict())
            optimizer = _build(trial, run, parameters)
            optimizer.load_state_dict(saved)
        for p, g in zip(parameters, gradients, strict=True):
            p.grad = g if g is None else g.clone() if p.grad is None else p.grad.detach().copy_(g)
        for group in optimizer.param_groups if run.rates else ():
            group[run.keys.get("lr", "lr")] = run.rates[step]
        trial.guarded(optimizer.step, (), f"Step {step + 1}")
        history.append(torch.cat([p.detach().flatten() for p in parameters]))
    return torch.stack(history)


def _expect_updates(run: Run, history: Tensor) -> None:
    """Fail if a parameter, or the first step, ignores the gradient: it stays as it was, or only decays."""
    sizes = [p.numel() for p in run.start]
    baselines = [run.predict(DECAY_ONLY), run.predict(DECAY_ONLY | NO_DECAY)]
    columns = zip(*(each.split(sizes, 1) for each in (history, *baselines)), strict=True)
    idle = [i for i, (actual, *still) in enumerate(columns, 1) if any(close(actual, each) for each in still)]
    if len(idle) == len(sizes):
        raise FEEDBACK.failure("not_in_place")
    if idle:
        raise FEEDBACK.failure("parameters_skipped", steps=STEPS, idle=idle, count=len(sizes))
    if any(close(history[0], each[0]) for each in baselines):
        raise FEEDBACK.failure("first_step_skipped")


def _is_right_alone(trial: Trial, run: Run) -> bool:
    alone = Run(run.start[:1], [step[:1] for step in run.gradients], run.settings | {"weight_decay": 0.0})
    return not probes.failure_of(_observe, trial, alone) and alone.fits(_observe(trial, alone), {})


def _first_history(trial: Trial, run: Run) -> Tensor:
    """Run the answer, and explain a crash, a missing update or a value that is not finite."""
    try:
        history = _observe(trial, run)
    except Failure as failure:
        if isinstance(failure.__cause__, ZeroDivisionError):
            raise FEEDBACK.failure("step_from_zero") from failure
        if failure.tag == "crash" and not probes.failure_of(torch.no_grad()(_observe), trial, run):
            raise FEEDBACK.failure("update_tracked", error=failure.text) from failure
        if failure.tag == "crash" and _is_right_alone(trial, run):
            raise FEEDBACK.failure("state_shared", error=failure.text) from failure
        raise
    _expect_updates(run, history)
    if not history[0].isfinite().any():
        raise FEEDBACK.failure("step_from_zero")
    positive = run._replace(gradients=[[g.abs() for g in step] for step in run.gradients])
    if history.isnan().any() and _observe(trial, positive).isfinite().all():
        raise FEEDBACK.failure("negative_average")
    probes.expect_finite([history])
    return history


def _check_formula(trial: Trial, run: Run) -> Stages:
    """Check the update, then the weight decay, then eps. Return the right variant that the answer uses."""
    history = _first_history(trial, run)
    plain = run._replace(settings=SETTINGS | {"weight_decay": 0.0})
    undecayed = _observe(trial, plain)
    expected = plain.predict({})
    variants: list[Stages] = [{}, *(each for group in UPDATE_MISTAKES.values() for each in group)]
    update = next((each for each in variants if plain.fits(undecayed, each)), None)
    if update is None and _is_right_alone(trial, run):
        raise FEEDBACK.failure("state_shared", error="")
    step = next((i + 1 for i in range(STEPS) if not close(undecayed[i], expected[i], TOLERANCE)), STEPS)
    otherwise = FEEDBACK.finding("wrong_values", step=step)
    compare(trial, undecayed, expected, plain.mistakes(UPDATE_MISTAKES, {}), otherwise, TOLERANCE)
    if update is None:
        return {}
    if update is NEW_STATE:
        FEEDBACK.report(trial, "step_not_counted")
    style = DECAY_AFTER if run.fits(history, update | DECAY_AFTER) else update
    mistakes = run.mistakes(DECAY_MISTAKES, update)
    compare(trial, history, run.predict(update | style), mistakes, FEEDBACK.finding("wrong_decay"), TOLERANCE)
    if not trial.mistaken:
        large = run._replace(settings=SETTINGS | {"eps": 0.2})
        history = _observe(trial, large)
        mistakes = large.mistakes(EPS_MISTAKES, style)
        style = style | (EPS_FIRST if large.fits(history, style | EPS_FIRST) else {})
        compare(trial, history, large.predict(style), mistakes, FEEDBACK.finding("eps_misplaced"), TOLERANCE)
    return style


def _check_groups(trial: Trial, run: Run, style: Stages) -> None:
    defaults = _build(trial, run, [nn.Parameter(torch.ones(1))]).defaults
    keys = {  # No two settings have the same value, so a renamed one can be found by its value.
        name: key
        for name, (key, value) in product(SETTINGS, defaults.items())
        if name not in defaults and isinstance(value, float | tuple) and value == SETTINGS[name]
    }
    if "lr" in keys:
        FEEDBACK.report(trial, "rate_renamed", "warning", key=keys["lr"])
    scheduled = run._replace(rates=[0.02, 0.15, 0.0, 0.1, 0.07, 0.04], keys=keys)
    if not scheduled.fits(_observe(trial, scheduled), style):
        FEEDBACK.report(trial, "group_settings_ignored")
    for name, value in {"lr": 0.03, "betas": (0.5, 0.8), "weight_decay": 0.0, "eps": 0.2}.items():
        if name in {*defaults, *keys, "lr", "weight_decay"}:  # betas may be stored as two settings
            grouped = run._replace(last_group={name: value}, keys=keys)
            history = _observe(trial, grouped)
            _expect_updates(grouped, history)
            if not grouped.fits(history, style):
                FEEDBACK.report(trial, "group_settings_ignored__second", name=name)


def _check_missing_gradients(trial: Trial, run: Run, style: Stages) -> None:
    def with_second(gradient: Callable[[int, Tensor], Tensor | None]) -> Run:
        steps = [(a, gradient(step, b), *rest) for step, (a, b, *rest) in enumerate(run.gradients)]
        return run._replace(gradients=steps)

    frozen = with_second(lambda *_: None)
    intermittent = with_second(lambda step, g: None if step in (0, 3) else g)
    zero = with_second(lambda _, g: 0 * g)
    failure = probes.failure_of(_observe, trial, frozen)
    if failure or not frozen.fits(_observe(trial, frozen), style):
        FEEDBACK.report(trial, "grad_none", error=failure.text if failure else "")
    elif not intermittent.fits(_observe(trial, intermittent), style):
        FEEDBACK.report(trial, "one_count", "warning")
    if not zero.fits(_observe(trial, zero), style):
        FEEDBACK.report(trial, "zero_gradient")


def _probe(trial: Trial) -> None:
    def gradient(shape: Sequence[int]) -> Tensor:
        values = trial.randn(*shape)
        return values + 0.3 * values.sign()  # far from 0, so that a tiny eps has no effect anywhere

    if isinstance(trial.answer, type) and issubclass(trial.answer, torch.optim.Adam | torch.optim.AdamW):
        FEEDBACK.report(trial, "finished_part", "off-spec")
    run = Run([trial.randn(*shape) for shape in SHAPES], [list(map(gradient, SHAPES)) for _ in range(STEPS)])
    style = _check_formula(trial, run)
    if not trial.mistaken:
        _check_groups(trial, run, style)
        _check_missing_gradients(trial, run, style)
    if trial.mistaken:
        return
    if probes.failure_of(_observe, trial, run, 3) or not run.fits(_observe(trial, run, 3), style):
        FEEDBACK.report(trial, "state_not_saved", "warning")


ADAMW = Exercise(
    "adamw",
    "subclass of torch.optim.Optimizer: (params, lr, betas, eps, weight_decay)",
    AdamW,
    _probe,
    (functional_adam, functional_adamw),
)
