"""Measure what each speed-up gains, at a size where the course uses it."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch

from labkit import data, fast, models, training
from labkit.fast.speedups import SPEEDUPS
from labkit.training import loop
from labkit.training.beam_search import beam_search
from labkit_teach.bench.fused_layers import fused
from labkit_teach.bench.precision import fastest_dtype
from labkit_teach.bench.result import Result

Work = Callable[[], object]


def _words(size: int) -> data.Vocabulary:
    return data.Vocabulary(str(word) for word in range(size) for _ in range(1 + size // (word + 1)))


def _sentences(rows: int, length: int) -> torch.Tensor:
    return torch.randint(4, 400, (rows, length))


def _steps(model: models.Seq2Seq, rows: int, length: int) -> Work:
    batches = data.Batches(zip(_sentences(rows, length), _sentences(rows, length), strict=True), rows)
    run, batch = loop.Run(model, batches, batches, training.Recipe(steps=10**6)), next(iter(batches))
    return partial(loop.learn, run, batch)


def _ratio(plain: Work, quick: Work, rounds: int) -> float:
    """Return the median time ratio over many short alternating runs, since a shared machine's speed drifts."""

    def seconds(work: Work) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(seconds(plain) / seconds(quick) for _ in range(rounds))


def _without(attribute: str, model: models.Seq2Seq, rows: int, length: int, rounds: int) -> float:
    others = [each for each in SPEEDUPS if each.attribute != attribute]
    twin = copy.deepcopy(model)
    with fast.sped_up(model, others), fast.sped_up(twin):
        return _ratio(_steps(model, rows, length), _steps(twin, rows, length), rounds)


def _unfused(model: models.Transformer, dtype: torch.dtype, rounds: int) -> float:
    twin = copy.deepcopy(model)
    with fast.sped_up(model), fused(twin, dtype), fast.sped_up(twin):
        return _ratio(_steps(model, 100, 15), _steps(twin, 100, 15), rounds)


def gains() -> Iterator[tuple[str, float]]:
    """Yield each speed-up's name, and how many times longer the work takes without it."""
    words = _words(3000)
    gru = models.GRUTranslator(words, words, dec_hid_dim=192)
    yield "all steps at once (a step of 3b)", _without("for_each_step", gru, 110, 14, 15)
    stock = models.StockTransformer(words, words, 64, 2, (2, 1))
    yield "chunked loss (a step of 6a's stock model)", _without("_output_loss", stock, 64, 14, 25)
    wide = models.LexicalTransformer(words, words, 128, heads=2, layers=(3, 2), d_ff=256, sample=600)
    for dtype in dict.fromkeys([torch.float32, fastest_dtype(torch.device("cpu"))]):
        yield f"fused layers in {dtype} (a step of the speedrun)", _unfused(wide, dtype, 25)

    model = models.Transformer(words, words, 128, 2, (3, 2), 256, readout=True).eval().requires_grad_(False)
    plain = partial(beam_search, source=_sentences(100, 3), beam=4)
    cached = partial(fast.with_cache, model, plain)
    yield "KV cache (beam 4, 16 tokens)", _ratio(partial(plain, model), cached, 3)


def benchmark() -> Result:
    return Result(dict(gains()), "time without each speed-up over time with it; median of alternating runs")
