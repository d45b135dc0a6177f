"""Every worked notebook's answer must pass. The labs' tests use `judge` to check edited copies of them."""

import copy
import math
import random
import re
import statistics
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import Dataset

import labkit
from labkit import checks, models
from labkit_teach.course import Course, notebooks


def worked_answers():
    found = {}
    for path in Course.built_in().find():
        cells = notebooks.read(path).cells
        for answer, check in zip(cells, cells[1:], strict=False):
            if facts := check.metadata.get("labkit"):
                found[facts.exercise] = (facts.answer, answer.source)
    return found


WORKED = worked_answers()


def lent(exercise):
    return checks.exercise(exercise).reference


# What lab 4's answers take from earlier cells, as the grader lends it.
LAB_4 = {
    **{name: getattr(labkit.data.text, name) for name in ("PAD", "UNK", "BOS", "EOS")},
    **{name: getattr(models.heads, name) for name in ("Embedding", "TiedEmbedding")},
    "split": lent("split-heads"),
    "join": lent("join-heads"),
    "attend": lent("masked-attention"),
    "sinusoids": lent("sinusoidal-positions"),
    "SelfAttention": lambda d_model, n_heads: lent("rotary-attention")(d_model, n_heads, models.rotate),
    "CrossAttention": lent("multi-head-attention"),
    "MultiHeadAttention": lent("multi-head-attention"),
    "Norm": lent("layer-norm"),
    "MLP": lent("feed-forward"),
}


def judge(exercise, old="", new="", seed=0):
    name, source = WORKED[exercise]
    assert old in source
    names = {
        module.__name__.rpartition(".")[2]: module for module in (torch, nn, math, re, statistics, labkit)
    }
    names |= {"models": models, "data": labkit.data, "training": labkit.training, "Counter": Counter}
    names |= {"F": nn.functional, "random": random, "Tensor": torch.Tensor, "Dataset": Dataset}
    names |= {
        "pairwise": pairwise,
        "defaultdict": defaultdict,
        "contextmanager": contextmanager,
        "copy": copy,
        "np": np,
    }
    names |= {
        "count_pairs": lent("bpe-pairs"),
        "merge_pair": lent("bpe-merge-pair"),
        "END": 14,
        "partial": partial,
    }
    names = LAB_4 | names
    exec(f"from __future__ import annotations\n{source.replace(old, new)}", names)
    return labkit.check(exercise, names[name], seed=seed)


@pytest.mark.parametrize("exercise", WORKED)
def test_the_worked_answer_passes_and_labkits_own_is_only_borrowed(exercise):
    assert str(judge(exercise)) == f"✓ {exercise}: correct."
    assert labkit.check(exercise, checks.exercise(exercise).reference).mistakes == ("finished_part",)


@pytest.mark.slow
@pytest.mark.parametrize("exercise", WORKED)
def test_the_worked_answer_passes_with_other_seeds(exercise):
    assert {str(judge(exercise, seed=seed)) for seed in (1, 2, 3)} == {f"✓ {exercise}: correct."}
