"""Get the attention weights out of any model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from labkit.models.pretrained import hub_tokens
from labkit.settings import LabkitError
from labkit.training.experiments import hugging_face
from labkit.training.loop import device_of, evaluating
from labkit.training.translator import AttentionMap, Translator


def self_attention(body: Any, text: str) -> AttentionMap:
    """Return every head's attention weights on `text`, (layer, head, query, key), with its tokens.

    `body` is a `Stack`, a `Pretrained`, or any model with the methods `tokenise(text)` and `maps(ids)`.

    >>> stack = models.Stack(data.Vocabulary(["a b c"]), width=8, heads=2, layers=1)
    >>> training.self_attention(stack, "a b c").weights.shape
    torch.Size([1, 2, 3, 3])
    """
    ids, tokens = body.tokenise(text)
    if not ids:
        raise LabkitError("The text is empty, so there is nothing to attend to.")
    if getattr(body.tokenise, "func", None) is hub_tokens:  # "seven", where GPT-2's vocabulary has "Ġseven"
        tokens = [hugging_face.label(body.tokenise.args[0], [each]) for each in ids]
    with evaluating(body):
        weights = body.maps(torch.tensor([ids], device=device_of(body)))
    return AttentionMap(torch.cat(weights).cpu(), tokens, tokens)


def all_attention(
    model: Any, text: str | Sequence[str], tokenizer: Any = None, merge: bool = True
) -> dict[str, AttentionMap]:
    """Return each kind of attention in `model`, on a sentence or a pair. A translator's target is the second."""
    texts: list[Any] = list(text) if isinstance(text, list | tuple) else [text]
    if len(texts) not in (1, 2) or not all(isinstance(each, str) for each in texts):
        raise LabkitError('Give one sentence, or a pair as ("the first", "the second").')
    if isinstance(model, Translator):
        return model.attentions(texts[0], target=texts[1] if texts[1:] else None)
    if hasattr(model, "model") and hasattr(model, "tokenizer"):  # a pipeline
        model, tokenizer = model.model, model.tokenizer if tokenizer is None else tokenizer
    if isinstance(model, str | Path) or hasattr(model, "set_attn_implementation"):
        model = str(model) if isinstance(model, Path) else model
        return hugging_face.attentions(model, texts, tokenizer, merge)
    body = getattr(model, "body", model)
    if not hasattr(body, "maps") or not hasattr(body, "tokenise"):
        raise LabkitError(
            "Pass a Translator, one of labkit's Transformers, a Hugging Face model or its name, "
            "or your own weights as training.AttentionMap(weights, queries, keys)."
        )
    return {"self": self_attention(body, " ".join(texts))}
