"""Get the attention weights of a Hugging Face model, labelled with readable words."""

import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from labkit.settings import LabkitError
from labkit.support import hub
from labkit.training.loop import device_of
from labkit.training.translator import AttentionMap, by_word

# Thai, Lao, Burmese, Khmer, Japanese and Chinese, where what lies between two spaces is not a word
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff]")
MAX_NEW_TOKENS = 60


def label(tokenizer: Any, ids: list[int]) -> str:
    text: str = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    return text.strip(" ") or "␣"


def _words(tokenizer: Any, encoded: Any, texts: list[str], merge: bool) -> list[tuple[str, int]]:
    """Return each word with its number of subwords. A special token is a word by itself."""
    ids = encoded["input_ids"][0].tolist()
    if not tokenizer.is_fast:  # it cannot say where words begin
        return [(label(tokenizer, [each]), 1) for each in ids]
    owners = list(zip(encoded.sequence_ids(), encoded.word_ids(), strict=True))
    spans = encoded.encodings[0].offsets
    groups: list[list[int]] = []
    for index, (sentence, word) in enumerate(owners):
        joins = merge and index and word is not None and owners[index] == owners[index - 1]
        start = spans[index][0]
        if not joins or (start >= spans[index - 1][1] and UNSPACED.match(texts[sentence], start)):
            groups.append([])
        groups[-1].append(index)
    words = []
    for group in groups:
        text, (sentence, _) = label(tokenizer, [ids[index] for index in group]), owners[group[0]]
        if "\ufffd" in text and sentence is not None:  # some of a character's bytes
            text = texts[sentence][spans[group[0]][0] : spans[group[-1]][1]].strip() + " (part)"
        words.append((text, len(group)))
    return words


@contextmanager
def _eager_attention(model: Any) -> Iterator[None]:
    """Put `model` in eval mode with eager attention, for a `with` block. The faster kinds return no weights."""
    with ExitStack() as afterwards, torch.no_grad():
        for part in model.modules():
            afterwards.callback(setattr, part, "training", part.training)
        networks = [part for part in model.modules() if hasattr(part, "set_attn_implementation")]
        for network in reversed(networks):
            afterwards.callback(network.set_attn_implementation, network.config._attn_implementation)
        for network in networks:
            network.set_attn_implementation("eager")
        model.eval()
        yield


def _fetch(model: Any, tokenizer: Any) -> tuple[Any, Any]:
    name = model if isinstance(model, str) else model.name_or_path
    try:
        if isinstance(model, str):
            with torch.random.fork_rng(devices=[]):
                model = hub.load_network(name, writing=True)
    except (OSError, ValueError) as error:
        raise LabkitError(f"The model {name!r} could not be loaded: {str(error).splitlines()[0]}") from None
    if tokenizer is not None and not isinstance(tokenizer, str):
        return model, tokenizer
    if not (name := tokenizer or name):
        raise LabkitError("This model has no name to find its tokeniser by. Pass one with tokenizer=.")
    try:
        return model, hub.load_tokenizer(name)
    except (OSError, ValueError):
        raise LabkitError(f"No tokeniser was found for {name!r}. Pass one with tokenizer=.") from None


def _encode(model: Any, tokenizer: Any, texts: list[str], as_target: bool = False) -> Any:
    if not all(text.strip() for text in texts):
        raise LabkitError("The text is empty, so there is nothing to attend to.")
    given = dict(zip(["text_target"] if as_target else ["text", "text_pair"], texts, strict=False))
    encoded = tokenizer(**given, return_tensors="pt")
    ids, limit = encoded["input_ids"], tokenizer.model_max_length
    limit = min(limit, getattr(model.config, "max_position_embeddings", limit))
    if not 0 < ids.size(1) <= limit:
        raise LabkitError(f"The text has {ids.size(1):,} tokens; it must have between 1 and {limit:,}.")
    if ids.max() >= getattr(model.config, "vocab_size", torch.inf):
        raise LabkitError("The tokeniser has tokens that the model lacks. Pass the model's own tokeniser.")
    return encoded.to(device_of(model))


def _decoder_ids(model: Any, tokenizer: Any, source: torch.Tensor, target: list[str]) -> torch.Tensor:
    """Return the decoder's start token, followed by the `target` or else by what the model generates."""
    if not target and model.can_generate():
        return model.generate(source, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
    if not target:
        return source
    ids = _encode(model, tokenizer, target, as_target=True)["input_ids"]
    start = getattr(model.config, "decoder_start_token_id", None)
    return torch.cat([ids.new_tensor([[tokenizer.pad_token_id if start is None else start]]), ids], dim=1)


def attentions(model: Any, texts: list[str], tokenizer: Any, merge: bool) -> dict[str, AttentionMap]:
    """Return the attention maps for a sentence or a pair. An encoder-decoder takes the second as its target."""
    with hub.quiet_transformers():
        model, tokenizer = _fetch(model, tokenizer)
        sources = texts[:1] if model.config.is_encoder_decoder else texts
        encoded = _encode(model, tokenizer, sources)
        read = _words(tokenizer, encoded, sources, merge)
        inputs = {"input_ids": encoded["input_ids"], "output_attentions": True, "return_dict": True}
        if "token_type_ids" in encoded and "token_type_ids" in inspect.signature(model.forward).parameters:
            inputs["token_type_ids"] = encoded["token_type_ids"]
        with _eager_attention(model):
            if model.config.is_encoder_decoder:
                decoded = _decoder_ids(model, tokenizer, encoded["input_ids"], texts[1:])
                result = model(**inputs, decoder_input_ids=decoded[:, :-1])
                pieces = [(label(tokenizer, [each]), 1) for each in decoded[0].tolist()]
                found = {
                    "cross": (result.cross_attentions, pieces[1:], read),
                    "encoder": (result.encoder_attentions, read, read),
                    "decoder": (result.decoder_attentions, pieces[1:], pieces[:-1]),
                }
            else:
                found = {"self": (getattr(model(**inputs), "attentions", None), read, read)}
    if any(not layers or any(layer is None for layer in layers) for layers, *_ in found.values()):
        raise LabkitError(f"{type(model).__name__} gives no attention weights.")
    return {kind: by_word(*each) for kind, each in found.items()}
