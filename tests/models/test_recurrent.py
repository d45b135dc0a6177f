import pytest
import torch

from labkit import models
from labkit.models.recurrent import for_each_step


class LooksAtValues(models.SingleQueryAttention):
    """Cannot run under vmap."""

    def forward(self, hidden, encoder_outputs):
        context, weights = super().forward(hidden, encoder_outputs)
        assert weights.sum().item() > 0
        return context, weights


def test_all_steps_at_once_equal_one_at_a_time():
    fast, slow = models.SingleQueryAttention(3, 5, 4), LooksAtValues(3, 5, 4)
    slow.load_state_dict(fast.state_dict())
    queries, memory = torch.randn(2, 7, 5), torch.randn(4, 2, 6, requires_grad=True)
    results = [list(for_each_step(attention, queries, memory)) for attention in (fast, slow)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(context.square().sum(), memory) for context, _ in results)
    )


def test_padding_cannot_reach_a_maskless_attention(translator):
    with pytest.raises(ValueError, match="exact length"):
        translator.model.loss(torch.tensor([[5, 3, 0]]), torch.tensor([[5, 3]]))
