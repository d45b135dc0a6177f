"""Training, decoding and scoring."""

from labkit.training.classifying import classify, confusion, matthews, self_attention
from labkit.training.decoding import search
from labkit.training.history import History, Score
from labkit.training.loop import Diverged, evaluate, evaluating, train
from labkit.training.metrics import original_bleu, sacre_bleu, word_scores
from labkit.training.optimiser import Recipe
from labkit.training.translator import Attention, Translator

__all__ = [
    "Attention",
    "Diverged",
    "History",
    "Recipe",
    "Score",
    "Translator",
    "classify",
    "confusion",
    "evaluate",
    "evaluating",
    "matthews",
    "original_bleu",
    "sacre_bleu",
    "search",
    "self_attention",
    "train",
    "word_scores",
]
