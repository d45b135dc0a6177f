"""Training, decoding and scoring."""

from labkit.training.decoding import search
from labkit.training.history import History, Score
from labkit.training.loop import Diverged, evaluate, evaluating, train
from labkit.training.metrics import original_bleu, sacre_bleu
from labkit.training.optimiser import Recipe
from labkit.training.translator import Attention, Translator

__all__ = [
    "Attention",
    "Diverged",
    "History",
    "Recipe",
    "Score",
    "Translator",
    "evaluate",
    "evaluating",
    "original_bleu",
    "sacre_bleu",
    "search",
    "train",
]
