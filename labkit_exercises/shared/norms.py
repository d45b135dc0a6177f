"""What the checks of `layer-norm` and `rms-norm` share.

They fit each feature's gain and bias to the answer's outputs, so its parameters may have any names and form.
"""

from collections.abc import Callable

from torch import Tensor, nn

from labkit.checks import Trial, close, probes
from labkit_exercises.shared.dropout import call_in_training
from labkit_exercises.shared.feedback import Feedback

WIDTH, SHAPE, EPS, LARGE_EPS = 7, (3, 5, 7), 1e-5, 0.3
TOLERANCE = 2e-3
SIGNATURE = "class (width, eps=1e-5) with forward(x (..., width)) -> x's shape"
AXIS = "Along which axis does one token's vector lie?"
Normalize = Callable[[Tensor], Tensor]
FEEDBACK = Feedback(
    extra_axes="Your output has more axes than x. Does one of your parameters?",
    no_keepdim="It runs only when all the axes have one size, and then normalizes a token with another's values. A "
    "mean drops its axis unless it is told to keep it. What shape is yours?\n  {text}",
    batch_mixed=f"Changing one text of the batch changes another's output. {AXIS}",
    features_mixed="Your gain is a matrix, which mixes the features. Each feature has one number.",
    wrong_axis=f"It is right for {SHAPE}, but not for {{shape}}. Count the axis from the end.",
    statistics_detached="Your outputs are right, but their gradient treats a statistic of x, such as the divisor or "
    f"a mean, as a constant. {probes.DETACHED}",
    mode_matters="Your output changes after .train(). This norm should be the same in both modes.",
    warnings=["extra_axes"],
)


class Norm:
    """The answer, built with these arguments. It keeps its own initial values unless `randomize` is set."""

    def __init__(self, trial: Trial, width: int = WIDTH, *eps: float, randomize: bool = False) -> None:
        self.trial = trial
        self.module = trial.build(width, *eps, randomize=randomize)

    def __call__(self, x: Tensor) -> Tensor:
        (y,) = probes.tensors(self.trial.call(self.module, x), "the normalized x")
        if y.dim() > x.dim() and y.numel() == x.numel() and y.shape[-x.dim() :] == x.shape:
            FEEDBACK.report(self.trial, "extra_axes")
            y = y.view_as(x)
        probes.expect_shape(y, x.shape, "the output", [x])
        return y

    def learned(self) -> list[nn.Parameter]:
        """Return the parameters that training changes, apart from eps."""
        return [p for p in self.module.parameters() if p.requires_grad and not is_eps(p)]

    def holds(self, values: Tensor) -> bool:
        """Return whether one of the parameters, or one row of it, has these values."""
        rows = (row for p in self.learned() if p.numel() % WIDTH == 0 for row in p.reshape(-1, WIDTH))
        return any(close(values, row, TOLERANCE) for row in rows)

    def perturb(self) -> None:
        """Move the parameters at random."""
        for parameter in self.learned():
            parameter.data = parameter.data + 0.3 * self.trial.randn(*parameter.shape)

    def expect_vectors(self) -> None:
        """Fail if a parameter is a square matrix."""
        if any(p.shape == (WIDTH, WIDTH) for p in self.module.parameters()):
            raise FEEDBACK.failure("features_mixed")

    def mixes_batch(self, x: Tensor) -> bool:
        """Return whether one text's output depends on the other texts of its batch."""
        return probes.mixes_batch(lambda x: [self(x)], [x], [inputs(self.trial, *SHAPE)])


def is_eps(parameter: nn.Parameter) -> bool:
    """Return whether a parameter looks like eps."""
    return parameter.numel() == 1 and 0 < parameter.item() < 100 * EPS


def inputs(trial: Trial, *shape: int) -> Tensor:
    """Return random vectors, each with its own mean and variance."""
    return 2 * trial.randn(*shape) * (1 + trial.randn(*shape[:-1], 1).abs()) + trial.randn(*shape[:-1], 1)


def fit(y: Tensor, normalized: Tensor) -> tuple[Tensor, Tensor]:
    """Return each feature's gain and bias, fitted by least squares."""
    y, normalized = y.flatten(0, -2), normalized.flatten(0, -2)
    centered = normalized - normalized.mean(0)
    gain = (y * centered).sum(0) / centered.square().sum(0)
    return gain, (y - gain * normalized).mean(0)


def fits(y: Tensor, normalized: Tensor) -> bool:
    """Return whether y is `normalized` times some gain that is not 0, plus some bias."""
    gain, bias = fit(y, normalized)
    return not close(gain, 0) and close(y - bias, gain * normalized, TOLERANCE)


def start(trial: Trial, right: Normalize) -> tuple[Norm, Tensor]:
    """Return the answer with random parameters, which cannot hide its formula, and an input that it can run on."""
    norm = Norm(trial, randomize=True)
    x, cube = inputs(trial, *SHAPE), inputs(trial, WIDTH, WIDTH, WIDTH)
    if failure := probes.failure_of(norm, x):
        if failure.tag != "crash" or probes.failure_of(norm, cube) or fits(norm(cube), right(cube)):
            raise failure
        raise FEEDBACK.failure("no_keepdim", text=failure.text)
    return norm, x


def check_shapes(trial: Trial, right: Normalize, tolerance: float) -> None:
    """Try other widths, and other numbers of axes."""
    for shape in ((11, WIDTH), (2, 3, 4, WIDTH), (WIDTH,), (1, 1, WIDTH), (4, 4, 4), (2, 3, 10)):
        norm, x = Norm(trial, shape[-1]), inputs(trial, *shape)
        if failure := probes.failure_of(norm, x):
            probes.report_edge(trial, failure, f"x of shape {shape}", "fixed_axes")
        elif not close(norm(x), right(x), tolerance):
            FEEDBACK.report(trial, "wrong_axis", shape=shape)


def check_training(trial: Trial, right: Normalize, x: Tensor, tolerance: float) -> None:
    """Check the gradients, and the output in training mode."""
    norm = Norm(trial)
    probes.check_gradients(trial, norm.module, lambda x: [norm(x)], {"x": x})
    leaf = x.clone().requires_grad_()
    (expected,), (actual,) = (probes.seeded_gradients(each(leaf), [leaf], 0) for each in (right, norm))
    if actual is not None and not close(actual, expected, TOLERANCE):
        FEEDBACK.report(trial, "statistics_detached")
    if not close(call_in_training(trial, norm.module, x), right(x), tolerance):
        FEEDBACK.report(trial, "mode_matters")
