"""Dropout that is cheap on a CPU."""

import math

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """nn.Dropout, with its rate rounded up to a multiple of 1/256.

    On a CPU, torch's own spends more on random numbers than a layer spends on its matrix products.
    This one draws 64 bits at a time, and gives each element a byte of them.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 0.99 or x.device.type != "cpu":
            return super().forward(x)
        bits = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.uint8)[: x.numel()].view(x.shape).to(x.dtype)  # 0 to 255
        dropped = math.ceil(256 * self.p)
        return x * draws.ge_(dropped).mul_(256 / (256 - dropped))
