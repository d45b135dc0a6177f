"""The exercise `encoder-parameters`: count the parameters of a Transformer encoder."""

from functools import partial

from labkit.checks import Cases, Exercise, Mistake


def encoder_parameters(V: int, T: int, d: int, F: int, L: int) -> int:
    return _count(V, T, d, F, L)


def _count(V: int, T: int, d: int, F: int, L: int, norm: int = 2, final: int = 1, matrices: int = 4) -> int:
    """Count with `norm` vectors in each layer norm, `final` norms at the end and `matrices` in each attention."""
    return (V + T) * d + L * d * (matrices * d + 2 * F + 2 * norm) + final * norm * d


NORMS = "Some of the layer norms' parameters are missing. How many norms are there, and what does each learn?"
PROJECTION = "You count three attention matrices. What mixes the heads' outputs?"
MISTAKES = [
    *(Mistake("norms_missed", partial(_count, norm=n, final=m), NORMS) for n, m in ((0, 0), (1, 1), (2, 0))),
    Mistake("positions_missed", lambda V, _, *rest: _count(V, 0, *rest), "You omit the position embeddings."),
    Mistake("no_output_projection", partial(_count, matrices=3), PROJECTION),
    Mistake("one_layer", lambda V, T, d, F, _: _count(V, T, d, F, 1), "You count only one of the layers."),
]
CASES = [(7, 3, 2, 5, 1), (101, 32, 16, 23, 3)]
SIGNATURE = "function (V, T, d, F, L) -> a number"
PROBE = Cases(CASES, MISTAKES, returns="the count", show="V={}, T={}, d={}, F={}, L={}".format)
PARAMETERS = Exercise("encoder-parameters", SIGNATURE, encoder_parameters, PROBE)
