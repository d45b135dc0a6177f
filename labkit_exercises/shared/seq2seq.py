"""Validate what the `encode` and `decode` methods of a translator return."""

from typing import Any

import torch
from torch import Tensor

from labkit.checks import Failure
from labkit.checks.arguments import describe
from labkit_exercises.shared.feedback import wrong_return

RESULTS: dict[str, dict[str, type]] = {
    "encode": {"state": dict, "maps": dict},
    "decode": {"features": Tensor, "state": dict, "maps": dict},
}


def read_results(result: Any, method: str, batch: int) -> tuple[Any, ...]:
    """Return a method's results, or fail unless they have the right types and a batch-first state."""
    kinds = RESULTS[method]
    is_complete = isinstance(result, tuple | list) and len(result) == len(kinds)
    if not is_complete or not all(map(isinstance, result, kinds.values())):
        wanted = ", ".join(f"{name} (a {kind.__name__})" for name, kind in kinds.items())
        raise wrong_return(result, f"{wanted} from `{method}`")
    for key, value in result[-2].items():
        if not torch.is_tensor(value) or value.shape[:1] != (batch,):
            raise Failure(
                "state_not_batch_first",
                f"For {batch} sentences, state[{key!r}] is {describe(value)} after `{method}`. Beam search selects "
                "rows of the state, so each value must be a tensor with the batch first.",
            )
    return tuple(result)
