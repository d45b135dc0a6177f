"""Corpora, readers, vocabularies and batches."""

from labkit.data.batching import Batches
from labkit.data.corpora import Corpus, load, split, split_by_source
from labkit.data.readers import read_labelled, read_parallel, read_tagged, read_text
from labkit.data.text import BOS, EOS, PAD, UNK, Characters, Vocabulary, Words, tokenise

__all__ = [
    "BOS",
    "Batches",
    "Characters",
    "Corpus",
    "EOS",
    "PAD",
    "UNK",
    "Vocabulary",
    "Words",
    "load",
    "read_labelled",
    "read_parallel",
    "read_tagged",
    "read_text",
    "split",
    "split_by_source",
    "tokenise",
]
