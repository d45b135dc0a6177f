"""Score the tagger, and the main model of each lab. The notebooks' own cells train them."""

import time
from dataclasses import replace
from itertools import chain
from types import SimpleNamespace
from typing import Any

from labkit import context, data, training
from labkit.data.text import MOST_TOKENS
from labkit.models.tagging import Committee
from labkit_teach.bench.recipes import follow
from labkit_teach.bench.result import Result
from labkit_teach.bench.translation import SCORING, allowance, scores

BANDS = {"short": range(11), "long": range(15, MOST_TOKENS + 1)}


def _timed(began: float) -> dict[str, float]:
    return {"training_seconds": time.perf_counter() - began}


def _tagging(corpus: data.Corpus, tagger: training.Tagger, began: float, protocol: str) -> Result:
    figures = _timed(began)
    for name, part in (("accuracy", "test"), ("validation_accuracy", "valid")):
        guesses = tagger.tag([[word for word, _ in sentence] for sentence in corpus[part]])
        pairs = zip(chain.from_iterable(corpus[part]), chain.from_iterable(guesses), strict=True)
        hits = [tag == guess for (_, tag), guess in pairs]
        figures[name] = 100 * sum(hits) / len(hits)
    return Result(figures, f"{protocol}; per cent of all test tokens, with no pretrained vectors", tagger)


def tagger(corpus: data.Corpus) -> Result:
    """Train an ensemble of three taggers, because one network's accuracy levels off within a minute."""
    asked: list[Any] = []

    def note(*arguments: Any, **_: Any) -> training.History:
        """Record what the notebook would have trained, without training it."""
        asked[:] = arguments
        return training.History(0, 0)

    values, began = follow("1c", corpus, training=SimpleNamespace(**vars(training) | {"train": note}))
    made, (network, batches, valid, recipe) = values["model"], asked
    members, alone = [network.made() for _ in range(3)], []
    for index, member in enumerate(members):
        share = (allowance(179) - (time.perf_counter() - began)) / (len(members) - index)
        longer = replace(
            recipe,
            epochs=8,
            steps=None,
            seconds=max(share - 2, 0.1),
            validate_every=10**6,
            orthogonalise=training.orthogonalise_quickly,
        )
        seed = len(members) * context.current().seed + index
        alone.append(training.train(member, batches, valid, longer, seed=seed).best.score.accuracy or 0)
    made.model = Committee(*members)
    protocol = "The mean of three two-layer BiLSTMs on words and spelling, within 3 minutes"
    result = _tagging(corpus, made, began, protocol)
    result.figures["validation_accuracy_of_one"] = sum(alone) / len(alone)
    return result


def lab1(corpus: data.Corpus) -> Result:
    values, began = follow("1c", corpus)
    return _tagging(corpus, values["model"], began, "The tagger of 1c")


def lab2(corpus: data.Corpus) -> Result:
    values, began = follow("2c", corpus)
    figures, translator = _timed(began), values["model"]
    figures["words_right_percent"] = training.word_scores(translator, values["test"])["words right %"]
    protocol = "The one-head Transformer of 2c; greedy, on the large list's test words"
    return Result(figures, protocol, translator)


def translation(corpus: data.Corpus, part: str, beam: int, protocol: str) -> Result:
    values, began = follow(part, corpus)
    figures, model = _timed(began), replace(values["model"], beam=beam)
    return Result(scores(model, corpus)[0] | figures, f"{protocol}; {SCORING}", model)


def ablation(corpus: data.Corpus) -> Result:
    """Train 3c's three variants with the cells of 3b. The last one is saved."""
    sources, references = zip(*corpus["test"], strict=True)
    figures = {}
    for name, attention in follow("3c", corpus).values["variants"].items():
        translator = follow("3b", corpus, attention=attention).values["model"]
        key, written = name.replace(" ", "_"), translator.translate(sources)
        figures[f"bleu_{key}"] = training.original_bleu(written, references).score
        score = training.evaluate(translator.model, translator.batches(corpus["test"]))
        figures[f"perplexity_{key}"] = score.perplexity
        for band, span in BANDS.items():
            rows = [row for row, source in enumerate(sources) if len(data.tokenise(source)) in span]
            if rows:
                chosen = ([lines[row] for row in rows] for lines in (written, references))
                figures[f"bleu_{band}_{key}"] = training.original_bleu(*chosen).score
    protocol = (
        "The GRU of 3b with each context of 3c; greedy, on the test set; the original's BLEU; perplexity per token; "
        "short is up to 10 German tokens, and long 15 or more"
    )
    return Result(figures, protocol, translator)


def lab5(corpus: data.Corpus) -> Result:
    values, began = follow("5b", corpus)
    figures, model = _timed(began), values["model"]
    for who in ("obama", "hbush", "wbush"):
        ids = [index for line in corpus[who] for index in values["vocabulary"].encode(line)]
        starts = range(0, len(ids) - 32, 32 if corpus.starter else 1)
        windows = [(ids[i : i + 32], ids[i + 1 : i + 33]) for i in starts]
        neural, counted = values["predict"](model, windows), values["baseline"](windows)
        mixed = counted.lerp(neural, values["weight"])
        for name, probabilities in (("", neural), ("kneser_ney_", counted), ("mixture_", mixed)):
            figures[f"{name}perplexity_{who}"] = probabilities.double().log().mean().neg().exp().item()
    protocol = (
        "The Transformer of 5b, its tuned Kneser-Ney baseline, and their mixture; "
        "every window of 32 at stride 1, NLTK tokens with case kept"
    )
    return Result(figures, protocol, model)
