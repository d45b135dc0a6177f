"""Give a user's own examples the parts and labels that the notebooks expect of each corpus."""

from labkit import LabkitError
from labkit.data import Corpus, split
from labkit.data.corpora.catalogue import Parts
from labkit.data.readers.sentences import label_spellings

SPLITS = ("train", "valid", "test")


def _hold_out(parts: Parts, part: str, origin: str = "train") -> None:
    """If `part` is missing, move a tenth of `origin` to it, but at most 1,000 examples."""
    if part in parts:
        return
    if len(parts[origin]) < 10:
        raise LabkitError(f"{origin}= has too few examples to hold some out. Give {part}= as well.")
    parts[origin], parts[part] = split(parts[origin], min(0.1, 1000 / len(parts[origin])))


def unlabelled(name: str, parts: Parts) -> Corpus:
    _hold_out(parts, "test")
    _hold_out(parts, "valid")
    return Corpus(name, {part: parts[part] for part in SPLITS})


def labelled(name: str, parts: Parts) -> Corpus:
    """Number the labels, and gather each class's test texts."""
    _hold_out(parts, "test")
    spellings = label_spellings([label for label, _ in parts["train"] + parts["test"]])
    classes = sorted(
        set(spellings.values()), key=lambda label: label.zfill(9) if label.isdecimal() else label
    )
    texts = {each: [text for label, text in parts["test"] if spellings[label] == each] for each in classes}
    numbers = {label: str(classes.index(usual)) for label, usual in spellings.items()}
    parts |= {part: [(numbers[label], text) for label, text in parts[part]] for part in ("train", "test")}
    return Corpus(name, parts, None, classes, {each: lines for each, lines in texts.items() if lines})


def pig_latin(name: str, parts: Parts) -> Corpus:
    return Corpus(name, {"small": split(parts["large"], 0.15)[1]} | parts)


def speeches(name: str, parts: Parts) -> Corpus:
    """Accept labelled sentences, plain text for the language models, or both."""
    if "train" not in parts:
        _hold_out(parts, "test text", origin="text")
        return Corpus(name, {"train": [], "test": []} | parts, test_texts={"test text": parts["test text"]})
    corpus = labelled(name, parts)
    corpus.parts.setdefault("text", [text for _, text in corpus["train"]])
    return corpus
