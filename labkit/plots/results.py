"""Charts of results: learning curves, repeated runs, sweeps and confusion matrices."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter
from torch import Tensor

from labkit.plots.figures import COLOURS, canvas
from labkit.training.experiments.repeats import Runs
from labkit.training.experiments.sweeps import Sweep
from labkit.training.history import History


def curves(histories: History | Mapping[str, History], title: str, log: bool = False) -> Figure:
    """Plot the training and validation loss of one `History`, or of several by name. `log` sets a logarithmic axis.

    A star marks the step whose weights were kept.

    >>> history = training.History(steps=3, steps_per_epoch=3, losses=[2.3, 1.9, 1.6])
    >>> figure = plots.curves(history, "The loss falls")
    """
    figure, axes = canvas(title, size=(7.5, 4))
    for name, history in ({"": histories} if isinstance(histories, History) else histories).items():
        prefix = f"{name}: " if name else ""
        if history.losses:
            chunks = np.array_split(np.arange(len(history.losses)), min(50, len(history.losses)))
            means = [np.asarray(history.losses)[chunk].mean() for chunk in chunks]
            steps = [chunk.mean() + 1 for chunk in chunks]
            (line,) = axes.plot(steps, means, linewidth=1, alpha=0.6, label=f"{prefix}training")
        if history.validations:
            colour = line.get_color() if name and history.losses else None
            steps = [validation.step for validation in history.validations]
            losses = [validation.score.loss for validation in history.validations]
            (line,) = axes.plot(steps, losses, "o-", ms=4, color=colour, label=f"{prefix}validation")
            axes.plot(history.best.step, history.best.score.loss, "*", ms=14, color=line.get_color())
    axes.set(xlabel="training step", ylabel="loss (nats per prediction)")
    if log:
        axes.set_yscale("log")
        _label_log(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.grid(alpha=0.25)
    if axes.lines:  # there are none if the first run was stopped
        axes.legend(fontsize=8)
    return figure


def runs(found: Runs, figures: Sequence[str], title: str, xlabel: str = "") -> Figure:
    """Draw a panel for each of the named `figures` in `found`, with a dot for each run and a bar at each mean.

    >>> found = training.repeat(lambda variant, seed: {"loss": variant + seed}, {"small": 1, "large": 2})
    >>> figure = plots.runs(found, ["loss"], "Loss by model size")
    """
    names = [str(name) for name in found.results]
    size = (max(6.5, len(figures) * (1.5 + 0.85 * len(names))), 3.8)
    figure, grid = canvas(title, columns=len(figures), size=size, squeeze=False)
    for axes, name in zip(grid.flat, figures, strict=True):
        for position, values in enumerate(found.values(name).values()):
            offsets = np.linspace(-0.12, 0.12, len(values))
            axes.plot(position + offsets, values, "o", color=COLOURS[0], alpha=0.8)
            axes.hlines(np.mean(values), position - 0.3, position + 0.3, color=COLOURS[1])
        axes.set_xticks(range(len(names)), names, rotation=20 * (max(map(len, names)) > 9), parse_math=False)
        axes.set(xlabel=xlabel, ylabel=name)
        axes.grid(axis="y", alpha=0.25)
    figure.axes[0].legend([*axes.lines[:1], *axes.collections[:1]], ["one run", "mean"], fontsize=8)
    return figure


def sweep(found: Sweep, title: str) -> Figure:
    """Draw the importance of each hyperparameter in `found`, and the trials' losses against each one's value.

    `found` is the result of `training.sweep`, whose example shows how to call this function.
    """
    rows = len(found.space) // 3 + 1
    figure, grid = canvas(title, rows, 3, (11, 2.9 * rows), squeeze=False)
    first, *panels = grid.flat
    importances = found.importances()
    first.barh(list(importances)[::-1], list(importances.values())[::-1])
    first.set_xlabel("importance (shares sum to 1)")
    for axes, name in zip(panels, importances, strict=False):
        span = found.space[name]
        is_range = isinstance(span, tuple)
        for ending, marker, colour in (("finished", "o", COLOURS[0]), ("pruned", "x", COLOURS[6])):
            trials = [trial for trial in found.trials if trial.ending == ending]
            values = [trial.setting[name] for trial in trials]
            positions = values if is_range else [span.index(value) for value in values]
            axes.plot(positions, [min(trial.losses) for trial in trials], marker, color=colour, label=ending)
        axes.set(xlabel=name, ylabel="validation loss reached")
        if not is_range:
            axes.set_xticks(range(len(span)), map(str, span))
            axes.set_xlim(-0.5, len(span) - 0.5)
        elif span[2:] == ("log",):
            axes.set_xscale("log")
            _label_log(axes.xaxis)
    panels[0].legend(fontsize=8)
    for axes in panels[len(importances) :]:
        axes.remove()
    return figure


def confusion_matrices(matrices: Mapping[str, Tensor], classes: Sequence[str], title: str) -> Figure:
    """Draw each named matrix (classes, classes), with counts in the cells and colours for the fraction of the row.

    >>> counts = training.confusion(labels=[0, 1, 1], answers=[0, 0, 1], classes=2)
    >>> figure = plots.confusion_matrices({"my model": counts}, ["no", "yes"], "Test set")
    """
    import seaborn as sns  # here, since it takes a second to load

    side = 1.3 + 0.4 * len(classes)
    size = (max(5.5, len(matrices) * side + 1.2), side + 1.1)
    figure, grid = canvas(title, 1, len(matrices), size, squeeze=False, sharey=True)
    for axes, (name, counts) in zip(grid.flat, matrices.items(), strict=True):
        shares = (counts / counts.sum(1, keepdim=True).clamp(min=1)).numpy()
        cells = [[str(count or "") for count in row] for row in counts.tolist()]
        labels = {"annot": cells, "fmt": "", "annot_kws": {"size": 8}}
        sns.heatmap(shares, vmin=0, vmax=1, cmap="mako_r", cbar=False, ax=axes, **labels)
        middles = [i + 0.5 for i in range(len(classes))]
        axes.set_xticks(middles, classes, rotation=90, parse_math=False)
        axes.set_yticks(middles, classes, rotation=0, parse_math=False)
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_xlabel("answer")
    grid[0, 0].set_ylabel("truth")
    figure.colorbar(axes.collections[0], ax=grid, label="share of the row", shrink=0.8)
    return figure


class _RoundNumbers(LogLocator):
    """Put ticks at powers of ten, at 1, 2 and 5 times those in a narrow range, or else at even steps."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        for multiples in ((1.0,), (1.0, 3.0), (1.0, 2.0, 5.0)):
            ticks = LogLocator(subs=multiples, numticks=6).tick_values(low, high)
            if len(inside := [tick for tick in ticks if low <= tick <= high]) >= 3:
                return inside
        return [tick for tick in MaxNLocator(4, min_n_ticks=3).tick_values(low, high) if low <= tick <= high]


def _label_log(axis: Axis) -> None:
    axis.set_major_locator(_RoundNumbers())
    axis.set_major_formatter(FormatStrFormatter("%.10g"))
    axis.set_minor_formatter(NullFormatter())
