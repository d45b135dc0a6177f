"""Train Joey NMT 2.3 by the clock, and translate. `joey.py` runs this file with the Python of Joey's environment."""

import json
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from joeynmt.config import parse_global_args, set_validation_args
from joeynmt.datasets import TokenBatchSampler
from joeynmt.helpers import set_seed
from joeynmt.prediction import predict, prepare
from joeynmt.training import TrainManager


class ByTheClock:
    """The speedrun's schedule. Joey's own count steps or wait for a plateau, and would not end on time."""

    def __init__(self, trainer: Any, seconds: float, warmup: int) -> None:
        self.trainer, self.seconds, self.warmup, self.began = trainer, seconds, warmup, time.perf_counter()
        self.step(-1)

    def step(self, steps: int) -> None:
        left = 1 - (time.perf_counter() - self.began) / self.seconds
        share = max(min((steps + 2) / self.warmup, left / 0.7, 1), 0)
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = self.trainer.args.learning_rate * share
        self.trainer.stats.is_max_update = left <= 0

    def state_dict(self) -> dict[str, Any]:
        return {}


def batch_by_length(data: Any, tokens: int) -> None:
    """Make Joey batch by length. Its own batches mix lengths, which wastes time on padding."""
    lengths = [tuple(len(data.get_item(row, side)) + 1 for side in ("de", "en")) for row in range(len(data))]

    def batches(_: Any) -> Iterator[list[int]]:
        groups: list[list[int]] = [[]]
        order = sorted(range(len(data)), key=lambda row: (max(lengths[row]), lengths[row], random.random()))
        for row in order:
            if groups[-1] and (len(groups[-1]) + 1) * max(lengths[row]) > tokens:
                groups.append([])
            groups[-1].append(row)
        return iter(random.sample(groups, len(groups)))

    TokenBatchSampler.__iter__ = batches


def main(folder: Path) -> None:
    began = time.perf_counter()
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    set_seed(config["random_seed"])
    args = parse_global_args(config, rank=0, mode="train")
    model, train, valid, test = prepare(args, rank=0, mode="train")
    shared = {"device": args.device, "n_gpu": 0, "autocast": args.autocast}
    settings = {"seed": args.seed, "train_args": args.train, "dev_args": set_validation_args(args.test)}
    trainer = TrainManager(0, model, folder, **settings, **shared)
    own_batches = TokenBatchSampler.__iter__
    batch_by_length(train, args.train.batch_size)
    left = max(config["seconds"] - (time.perf_counter() - began), 0.1)
    trainer.scheduler = ByTheClock(trainer, left, args.train.learning_rate_warmup)
    trainer.scheduler_step_at = "step"
    trainer.train_and_validate(train, valid)
    found = {"training_seconds": time.perf_counter() - began, "steps": trainer.stats.steps}
    TokenBatchSampler.__iter__ = own_batches
    for name, data in (("valid", valid), ("test", test)):
        began = time.perf_counter()
        found[name] = predict(model, data, args=args.test, **shared)[3]
        found["search_seconds"] = time.perf_counter() - began
    (folder / "found.json").write_text(json.dumps(found), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
