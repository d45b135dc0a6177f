"""The exercise `feed-forward`: the Transformer's position-wise feed-forward network."""

import torch

from labkit import models
from labkit.checks import Exercise, Trial, close, probes, weights
from labkit_exercises.shared.batches import same_shape_runner
from labkit_exercises.shared.residual_sums import returns_last_product

WIDTH, D_FF = 6, 13


def _probe(trial: Trial) -> None:
    module = trial.build(WIDTH, D_FF)
    run = same_shape_runner(trial, module)
    x, other = 3 * trial.randn(2, 3, 5, WIDTH)
    if not probes.is_repeatable(trial, lambda x: [run(x)], [x]):
        return
    if probes.mixes_batch(lambda x: [run(x)], [x], [other]):
        trial.wrong("batch_mixed", "Changing one sentence changed another's output. Check your axes.")
    elif not close(run(x.where(torch.arange(5)[:, None] == 2, other))[:, 2], run(x)[:, 2]):
        trial.wrong(
            "tokens_mixed", "Changing one token changed another's output. Each is processed separately."
        )
    y = run(x)
    with weights.filled(module, 0, 0):
        passes_through = not close(run(x), run(other))
    if passes_through:
        trial.wrong(
            "double_residual",
            "With every weight at zero, x still comes through, so you add it here. The layer will add it again.",
        )
    elif y.min() > -0.2:
        trial.wrong("relu_after_ffn", "Your output is hardly ever negative. Where does the ReLU belong?")
    elif close(y + run(-x), 2 * run(0 * x), scale=10):
        trial.wrong(
            "no_activation", "Your network is linear: two layers with no activation between them act as one."
        )
    elif run(100 * x).abs().max() < 10 * y.abs().max():
        trial.off_spec(
            "extra_sublayer",
            "A far larger x gives no larger an output, so something normalizes or saturates. A ReLU does neither.",
        )
    probes.report_edge(trial, probes.failure_of(run, x[:1, :1]), "a single token", "batch_of_one")
    probes.check_gradients(trial, module, lambda x: [run(x)], {"x": x})
    if not trial.mistaken and not returns_last_product(trial, run, x):
        trial.wrong("wrong_values", "Something changes the second linear layer's output. Return it as it is.")
    if weights.count(trial.build(WIDTH, D_FF + 4)) == weights.count(module):
        trial.off_spec("argument_ignored", "Changing d_ff does not change the number of weights.")


SIGNATURE = "class (d_model, d_ff) with forward(x (B,T,d_model)) -> x's shape"
FEED_FORWARD = Exercise("feed-forward", SIGNATURE, models.FeedForward, _probe)
