"""Corpora, readers, vocabularies and batches."""

from labkit.data.batching import Batches
from labkit.data.corpora import Corpus, load, split
from labkit.data.readers import read_labelled, read_parallel, read_tagged, read_text
from labkit.data.text import BOS, EOS, PAD, UNK, Characters, Vocabulary, Words, tokenise

__all__ = [
    "BOS",
    "EOS",
    "PAD",
    "UNK",
    "Batches",
    "Characters",
    "Corpus",
    "Vocabulary",
    "Words",
    "load",
    "read_labelled",
    "read_parallel",
    "read_tagged",
    "read_text",
    "split",
    "tokenise",
]
