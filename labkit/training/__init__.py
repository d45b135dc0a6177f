"""Training, decoding and scoring."""

from labkit.training.classifying import classify, confusion, matthews
from labkit.training.decoding import search
from labkit.training.history import History, Score
from labkit.training.inspecting import self_attention
from labkit.training.loop import Diverged, evaluate, evaluating, train
from labkit.training.metrics import original_bleu, sacre_bleu, word_scores, write_translations
from labkit.training.optimiser import Recipe, orthogonalise_quickly
from labkit.training.repeats import Runs, repeat
from labkit.training.sweeps import sweep
from labkit.training.tagger import Tagger
from labkit.training.translator import Attention, Translator

__all__ = [
    "Attention",
    "Diverged",
    "History",
    "Recipe",
    "Runs",
    "Score",
    "Tagger",
    "Translator",
    "classify",
    "confusion",
    "evaluate",
    "evaluating",
    "matthews",
    "original_bleu",
    "orthogonalise_quickly",
    "repeat",
    "sacre_bleu",
    "search",
    "self_attention",
    "sweep",
    "train",
    "word_scores",
    "write_translations",
]
