"""The course's networks. They know nothing of files, plots or notebooks."""

from labkit.models.attention import SingleQueryAttention, attend
from labkit.models.output import Loss, cross_entropy
from labkit.models.recurrent import GRUTranslator
from labkit.models.seq2seq import Seq2Seq

__all__ = ["GRUTranslator", "Loss", "Seq2Seq", "SingleQueryAttention", "attend", "cross_entropy"]
