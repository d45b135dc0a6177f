"""Train Joey NMT on the speedrun's data and cores, with the Python of its own environment."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from labkit import data, settings, training
from labkit_teach.bench import speedrun
from labkit_teach.bench.result import Result

SECONDS = 600
RATE = 0.003
WARMUP = 150
EMBEDDING_DROPOUT = 0.1
EMBEDDING_STD = 0.04


def config(folder: Path, seconds: float) -> dict[str, Any]:
    """Configure Joey's pre-norm Transformer at the stock baseline's size, with weight tying and label smoothing."""
    embeddings = {"embedding_dim": 128, "scale": True, "dropout": EMBEDDING_DROPOUT}
    side = {"type": "transformer", "num_heads": 4, "hidden_size": 128, "ff_size": 384, "layer_norm": "pre"}
    side |= {"dropout": 0.0, "embeddings": embeddings}
    return {
        "name": "multi30k",
        "model_dir": str(folder),
        "use_cuda": False,
        "random_seed": settings.seed(),
        "seconds": seconds,
        "data": {
            "dataset_type": "plain",
            **{"train": str(folder / "train"), "dev": str(folder / "valid"), "test": str(folder / "test")},
            **{"src": {"lang": "de", "level": "word"}, "trg": {"lang": "en", "level": "word"}},
        },
        "training": {
            **{"optimizer": "adamw", "adam_betas": [0.9, 0.98], "weight_decay": 0.05, "clip_grad_norm": 1.0},
            **{"learning_rate": RATE, "learning_rate_warmup": WARMUP, "label_smoothing": 0.1},
            **{"batch_type": "token", "batch_size": 1000, "normalization": "tokens", "epochs": 1000},
            **{"validation_freq": 10**6, "logging_freq": 10**6, "early_stopping_metric": "loss"},
            "scheduling": "exponential",  # it must name one; ByTheClock takes its place
        },
        "testing": {"beam_size": 4, "beam_alpha": 1.5, "max_output_length": 60, "generate_unk": False},
        "model": {
            **{"tied_softmax": True, "embed_initializer": "normal", "embed_init_weight": EMBEDDING_STD},
            **{"encoder": side | {"num_layers": 3}, "decoder": side | {"num_layers": 2}},
        },
    }


def run(corpus: data.Corpus, python: str, folder: Path) -> dict[str, float]:
    """Train and score Joey, which reads the ids of the speedrun's subwords as its words."""
    began = time.perf_counter()
    source, target = speedrun.vocabularies(corpus["train"])
    for part in ("train", "valid", "test"):
        german, english = zip(*corpus[part], strict=True)
        for language, vocabulary, texts in (("de", source, german), ("en", target, english)):
            lines = (" ".join(map(str, vocabulary.encode(text) or [data.UNK])) + "\n" for text in texts)
            (folder / f"{part}.{language}").write_text("".join(lines), encoding="utf-8")
    spent = time.perf_counter() - began
    plan = json.dumps(config(folder, SECONDS - spent))
    (folder / "config.json").write_text(plan, encoding="utf-8")
    subprocess.run([python, "-P", Path(__file__).with_name("joey_side.py"), folder], check=True)
    found = json.loads((folder / "found.json").read_text(encoding="utf-8"))
    found["training_seconds"] += spent
    for part in ("valid", "test"):
        written = [target.decode([int(id_) for id_ in ids if id_.isdigit()]) for ids in found.pop(part)]
        found[f"{part}_bleu"] = training.original_bleu(written, [text for _, text in corpus[part]]).score
    return dict(found)


def benchmark(corpus: data.Corpus, python: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        figures = run(corpus, python, Path(folder))
    return Result(figures, "Joey NMT with the speedrun's subwords and schedule; the original's BLEU, beam 4")
