"""The speedrun on Multi30k, timed and scored."""

import statistics
import time
from itertools import islice

import torch
from torch.utils.flop_counter import FlopCounterMode

from labkit import context, data, models, settings, training
from labkit.training.beam_search import beam_search
from labkit_teach.bench import speedrun as fastest
from labkit_teach.bench.precision import fastest_dtype
from labkit_teach.bench.result import Result

SCORING = (
    "bleu: torchtext's corpus BLEU-4 on lowercased tokens against untouched references, on the test set; sacrebleu: "
    "cased and detokenised, raw text to raw text; training_seconds includes the vocabularies and validation"
)


def allowance(seconds: float) -> float:
    return seconds / 200 if context.current().budget == "smoke" else seconds


def scores(translator: training.Translator, corpus: data.Corpus) -> tuple[dict[str, float], list[str]]:
    sources, references = zip(*corpus["valid"], strict=True)
    valid = training.original_bleu(translator.translate(sources), references)
    sources, references = zip(*corpus["test"], strict=True)
    began = time.perf_counter()
    written = translator.translate(sources)
    seconds = time.perf_counter() - began
    return {
        "bleu": training.original_bleu(written, references).score,
        "sacrebleu": training.sacre_bleu(written, references).score,
        "validation_bleu": valid.score,
        "search_seconds": seconds,
    }, written


def product_rate(dtype: torch.dtype = torch.float32) -> float:
    """Measure GFLOP/s in a large matrix product."""
    size, times = 256 if context.current().budget == "smoke" else 2048, []
    square = torch.randn(size, size, device=settings.device(), dtype=dtype)
    for _ in range(9):
        began = time.perf_counter()
        float((square @ square)[0, 0])
        times.append(time.perf_counter() - began)
    return 2 * size**3 / statistics.median(times) / 1e9


def _useful_gflop(model: models.Seq2Seq, batches: data.Batches) -> float:
    """Count the matrix products in an average step's forward and backward passes, without padding or Muon."""
    counted = []
    model.train()
    for batch in islice(batches.shuffled(0), 20):
        with FlopCounterMode(display=False) as counter:
            model.loss(*(field.to(settings.device()) for field in batch)).total.backward()
        real = sum(int((field != data.PAD).sum()) for field in batch) / sum(field.numel() for field in batch)
        counted.append(counter.get_total_flops() * real / 1e9)
    model.eval().zero_grad()
    return statistics.mean(counted)


def speedrun(corpus: data.Corpus, seconds: int) -> Result:
    dtype = fastest_dtype(settings.device())
    before, began = product_rate(), time.perf_counter()
    plan = fastest.PLANS[seconds]
    translator, history = fastest.speedrun(corpus["train"], corpus["valid"], allowance(seconds), plan, dtype)
    spent, product = time.perf_counter() - began, (before + product_rate()) / 2
    figures, written = scores(translator, corpus)
    useful = _useful_gflop(translator.model, translator.batches(corpus["train"], tokens=plan.tokens))
    figures |= {
        "training_seconds": spent,
        "epochs": history.steps / history.steps_per_epoch,
        "step_gflops": useful * history.steps / history.seconds,
        "matmul_gflops": product,
    }
    figures["share_of_matmul_percent"] = 100 * figures["step_gflops"] / product
    if dtype == torch.bfloat16:
        figures["bfloat16_matmul_gflops"] = low = product_rate(dtype)
        figures["share_of_bfloat16_matmul_percent"] = 100 * figures["step_gflops"] / low
    if seconds >= 300:
        uncached = translator.translate([source for source, _ in corpus["test"]], search=beam_search)
        figures["sentences_unlike_uncached"] = sum(a != b for a, b in zip(written, uncached, strict=True))
    protocol = f"From scratch in {allowance(seconds):g} s, products in {dtype}, beam {translator.beam}"
    return Result(figures, f"{protocol}; {SCORING}. {plan}", translator)
