"""A module that remembers how it was made."""

from functools import partial
from typing import Any, Self

from torch import nn


class Network(nn.Module):
    """`made()` builds another, untrained. That call and the weights are all that a saved model holds."""

    made: "partial[Any]"

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        network = super().__new__(cls)
        network.made = partial(cls, *args, **kwargs)
        return network
