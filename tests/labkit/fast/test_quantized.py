import pytest
import torch

import labkit
from labkit import fast


@pytest.mark.parametrize(("rows", "columns", "group"), [(48, 64, 32), (5, 64, 32), (16, 24, 8)])
def test_the_fused_layers_agree_with_dequantization(rows, columns, group):
    weight, x = torch.randn(rows, columns), torch.randn(2, 3, columns)
    quantize, plain = (
        labkit.checks.exercise(name).reference for name in ("quantize-groups", "quantized-linear")
    )
    for layer, pair in (
        (fast.Int8Linear, quantize(weight, 8, columns)),
        (fast.Int4Linear, quantize(weight, 4, group)),
    ):
        expected = plain(*pair)(x)
        assert (layer(*pair)(x) - expected).norm() / expected.norm() < 0.01


def test_an_int8_layer_works_after_its_model_is_converted_to_float32():
    layer = fast.Int8Linear(torch.ones(1, 16), torch.tensor([0.5])).float()
    assert layer(torch.ones(16)).item() == 8
