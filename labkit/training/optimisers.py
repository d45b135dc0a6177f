"""Training hyperparameters, with the optimizers and the learning-rate schedule that they select."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

OPTIMISERS = ("muon", "adam", "rmsprop")
MUON_MOMENTUM = 0.9
MUON_MIN_SIZE = 24  # narrower matrices are left to AdamW
# The coefficients (a, b, c) of the iteration X = aX + (bG + cG²)X, where G = XXᵀ.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
QUICK_STEPS = ((7.71097, -22.11375, 16.24874), (3.21528, -2.41117, 0.5013), (2.21831, -1.59399, 0.41075))


def orthogonalise(matrices: Tensor, steps: int = 5) -> Tensor:
    """Push every singular value of a stack of wide matrices towards 1, by Newton-Schulz iteration."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    a, b, c = NEWTON_SCHULZ
    for _ in range(steps):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # bG + cG²
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x


def orthogonalise_quickly(matrices: Tensor) -> Tensor:
    """Orthogonalize `matrices` (N, rows, columns >= rows) in three tuned steps (Amsel and others, 2025).

    Singular values between 0.02 and 1 end up between 0.91 and 1.09.

    >>> updates = training.orthogonalise_quickly(torch.randn(2, 3, 5))
    """
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    gram = x @ x.mT
    bound = 1.02 * gram.norm(dim=(1, 2), keepdim=True) + 1e-12  # at least the top eigenvalue
    x = x.div_(bound.sqrt())
    gram = gram.div_(bound)
    for step, (a, b, c) in enumerate(QUICK_STEPS):
        gram = x @ x.mT if step else gram
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        x = polynomial @ x
    return x


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a training run.

    The learning rate rises to `rate` over `warmup` steps, stays there for the first fraction `flat` of the run, and
    then decays linearly to zero. The `optimiser` is "rmsprop", "adam" (AdamW) or "muon", which uses Muon at
    `muon_rate` for the hidden matrices and AdamW for the rest. The gradient's norm is clipped at `clip`. Validation
    runs every `validate_every` steps, or each epoch. Training stops after `patience` validations without progress.

    `seconds` is a time limit: the schedule follows the clock whenever that is ahead of the step count. Such a run
    depends on the machine's speed, so it is not exactly reproducible.

    >>> training.Recipe(epochs=5, optimiser="adam", rate=0.003, warmup=10).schedule(step=4, steps=100)
    0.5
    """

    epochs: int = 1
    steps: int | None = None  # in place of epochs
    optimiser: str = "muon"
    rate: float = 0.006
    muon_rate: float = 0.01
    weight_decay: float = 0.05
    warmup: int = 30
    flat: float = 0.3
    clip: float = 1.0
    validate_every: int | None = None
    patience: int | None = None
    seconds: float | None = None
    orthogonalise: Callable[[Tensor], Tensor] = orthogonalise  # Muon's, for a stack of wide matrices

    def __post_init__(self) -> None:
        if self.optimiser not in OPTIMISERS:
            raise ValueError(f"The optimiser is {self.optimiser!r}; choose from {', '.join(OPTIMISERS)}.")
        for name in ("epochs", "steps", "validate_every", "patience"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1.")

    def schedule(self, step: int, steps: int, seconds: float = 0.0) -> float:
        """Return the fraction of the full learning rate at `step` (from 0) of `steps`, after `seconds`."""
        done = max(step / steps, min(seconds / self.seconds, 1) if self.seconds else 0)
        warmup = (step + 1) / max(self.warmup, 1)
        decay = (1 - done) / (1 - self.flat) if self.flat < 1 else 1
        return min(warmup, decay, 1)

    def optimisers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if self.optimiser == "rmsprop":
            return [torch.optim.RMSprop(weights, self.rate)]
        embeddings = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
        large = {w for w in weights if w.ndim == 2 and min(w.shape) >= MUON_MIN_SIZE}
        hidden = large - embeddings if self.optimiser == "muon" else set()
        groups: list[dict[str, Any]] = [
            {"params": [w for w in weights if w not in hidden and w.ndim > 1]},
            {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0},
        ]
        fused = all(weight.device.type in ("cpu", "cuda") for weight in weights)
        adam = torch.optim.AdamW(groups, self.rate, (0.9, 0.98), weight_decay=self.weight_decay, fused=fused)
        if not hidden:
            return [adam]
        matrices = [weight for weight in weights if weight in hidden]
        return [adam, Muon(matrices, self.muon_rate, self.weight_decay, self.orthogonalise)]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update for each matrix is orthogonalized (Jordan and others, 2024).

    torch.optim.Muon computes in bfloat16, which is many times slower on most CPUs.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        rate: float,
        weight_decay: float,
        orthogonalise: Callable[[Tensor], Tensor] = orthogonalise,
    ) -> None:
        super().__init__(weights, {"lr": rate, "weight_decay": weight_decay, "momentum": MUON_MOMENTUM})
        self.orthogonalise = orthogonalise

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)  # matrices of one shape are orthogonalized together
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                direction = self._nesterov_direction(weight, weight.grad, group["momentum"])
                rows, columns = weight.shape
                scale = max(1, rows / columns) ** 0.5
                if rows > columns:
                    weight, direction = weight.T, direction.T
                by_shape[weight.shape].append((weight, direction, scale))
            for matrices in by_shape.values():
                updates = self.orthogonalise(torch.stack([direction for _, direction, _ in matrices]))
                for (weight, _, scale), update in zip(matrices, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update, alpha=group["lr"] * scale)

    def _nesterov_direction(self, weight: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        average = state["momentum_buffer"].lerp_(gradient, 1 - momentum)
        return gradient.lerp(average, momentum)
