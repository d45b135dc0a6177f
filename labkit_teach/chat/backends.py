"""Open a Hugging Face model for generation. A plain Llama runs in `FastLlama`, and any other in transformers."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import safetensors.torch
import torch
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from labkit import settings
from labkit.models.llama_weights import llama_sizes
from labkit.settings import LabkitError
from labkit.support import hub
from labkit_teach.chat.fast_llama import FastLlama

Messages = list[dict[str, str]]
Receiver = Callable[[int], bool]  # takes each new token, and returns whether to go on
GENERATORS = ("CausalLM", "LMHeadModel", "ConditionalGeneration")  # how the names of their classes end
LLAMA_DEFAULTS: dict[str, Any] = {  # what transformers assumes where config.json is silent
    "model_type": "",
    "tie_word_embeddings": False,
    "attention_bias": False,
    "mlp_bias": False,
    "hidden_act": "silu",
    "rope_theta": 10000,
}


@dataclass(frozen=True)
class Backend:
    """What a conversation needs from a model and its tokenizer."""

    description: str
    context: int  # the most tokens of a prompt and its reply together
    generate: Callable[[list[int], int, Receiver], None]  # takes the prompt, and the most new tokens
    encode: Callable[[str], list[int]]  # adds no special tokens
    decode: Callable[[list[int]], str]
    special_tokens: Collection[str]
    template: Callable[[Messages], str] | None  # None if the model was not trained for conversation
    start: list[int]  # the tokens before a prompt that has no template
    end: list[int] | None = None  # only for an encoder-decoder: the tokens after it


def open_backend(name: str, context: int, precision: str = "", temperature: float = 0.0) -> Backend:
    """Open a folder that `save_pretrained` wrote, or a model of the hub, which is downloaded if it is not cached."""
    try:
        fast = _fast_llama(name, context, precision, temperature)
        return fast or _with_transformers(name, context, precision, temperature)
    except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        if Path(name).is_dir():
            raise LabkitError(f"The model in {name} could not be opened: {reason}") from None
        if type(error).__name__ == "HFValidationError":  # no model of the hub can have such a name
            raise LabkitError(f"There is no folder {name}.") from None
        raise LabkitError(
            f"There is no folder {name}, and no such model could be opened from the Hugging Face hub: {reason}"
        ) from None


def generate(
    model: FastLlama,
    stops: Collection[int | None],
    temperature: float,
    prompt: list[int],
    most: int,
    receive: Receiver,
) -> None:
    """Pass up to `most` new tokens to `receive`. A temperature of 0 is greedy decoding."""
    ids = list(prompt)
    for _ in range(most):
        logits = model(ids)
        if temperature:  # with Gumbel noise added, the argmax is a sample from the softmax
            noise = -torch.empty_like(logits).exponential_().log()
            logits = (logits - logits.max()) / max(temperature, 1e-6) + noise
        ids.append(int(logits.numpy().argmax()))  # NumPy's argmax is the faster
        if ids[-1] in stops or not receive(ids[-1]):
            return


def _model_file(name: str, file: str) -> Path | None:
    """Return the path of a file of a model, which may be a folder, or None if the model has no such file."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    name = hub.full_name(name)
    if cached := try_to_load_from_cache(name, file, revision=hub.REVISIONS.get(name, "main")):
        return Path(cached) if isinstance(cached, str) else None  # the cache also records missing files
    try:
        return Path(hub.cache_first(hf_hub_download, name, filename=file))
    except errors.EntryNotFoundError as error:
        if isinstance(error, errors.LocalEntryNotFoundError) and file == "config.json":
            raise  # the hub cannot be reached
        return None


def _read_json(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig"))) if path else {}
    except (ValueError, TypeError) as error:
        raise LabkitError(f"{path} is not a valid JSON object: {error}.") from None


def _fast_llama(name: str, context: int, precision: str, temperature: float) -> Backend | None:
    """Open a Llama without importing transformers, which takes seconds. Return None for any other model."""
    config = LLAMA_DEFAULTS | _read_json(_model_file(name, "config.json"))
    try:
        config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
        sizes = llama_sizes(SimpleNamespace(**config))
    except (LabkitError, KeyError, AttributeError):
        return None
    options = _read_json(_model_file(name, "tokenizer_config.json"))
    template = options.get("chat_template")
    if not template and (template_file := _model_file(name, "chat_template.jinja")):
        template = template_file.read_text(encoding="utf-8")
    tokenizer_file = _model_file(name, "tokenizer.json")
    weights_file = _model_file(name, "model.safetensors")
    if not (tokenizer_file and weights_file) or isinstance(template, list) or "quantization_config" in config:
        return None
    _read_json(tokenizer_file)  # the library's own error does not name the file
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_truncation()
    named = {key: options.get(key) or "" for key in ("bos_token", "eos_token")}
    named = {key: token["content"] if isinstance(token, dict) else token for key, token in named.items()}
    ends = config.get("eos_token_id")
    stops = {tokenizer.token_to_id(named["eos_token"]), *(ends if isinstance(ends, list) else [ends])}
    context = min(context, config.get("max_position_embeddings", context))
    try:
        render = _compiled(template, named) if template else None
        model = FastLlama(safetensors.torch.load_file(weights_file), sizes, context, precision)
    except (KeyError, TemplateError):  # its weights have other names, or its template needs transformers
        return None
    except safetensors.SafetensorError as error:
        raise LabkitError(f"{weights_file} is damaged or cut short: {error}.") from None
    return Backend(
        description=f"{model.precision} weights",
        context=context,
        generate=partial(generate, model, stops, temperature),
        encode=lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        decode=tokenizer.decode,
        special_tokens=_special(tokenizer.get_added_tokens_decoder()),
        template=render,
        start=tokenizer.encode("").ids,
    )


def _special(added_tokens: dict[int, Any]) -> list[str]:
    return [token.content for token in added_tokens.values() if token.special]


def _compiled(template: str, named_tokens: dict[str, str]) -> Callable[[Messages], str]:
    """Compile a chat template with transformers' settings. It is a stranger's code, so it runs in Jinja's sandbox."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    compiled = jinja.from_string(template, named_tokens)
    compiled.render(messages=[{"role": "user", "content": "Hi"}])  # so that it fails now, if it will
    return lambda messages: compiled.render(messages=messages, add_generation_prompt=True)


def _load_generator(name: str) -> tuple[Any, Any]:
    """Load a decoder or an encoder-decoder with its output layer, and return it with its tokenizer."""
    with hub.quiet_transformers() as transformers:
        config = hub.cache_first(transformers.AutoConfig.from_pretrained, name)
    if config.is_encoder_decoder:
        return hub.load_as(transformers.AutoModelForSeq2SeqLM, name)
    if not any(kind.endswith(GENERATORS) for kind in config.architectures or GENERATORS):
        raise ValueError(f"It is a {config.architectures[0]}, which does not generate text.")
    return hub.load_as(transformers.AutoModelForCausalLM, name)


def _with_transformers(name: str, context: int, precision: str, temperature: float) -> Backend:
    if precision == "int8":
        raise settings.UsageError(f"int8 is only for Llamas that are built like SmolLM2, and {name} is not.")
    model, tokenizer = _load_generator(name)
    model.to(settings.device(), getattr(torch, precision or "float32"))
    sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
    render = partial(tokenizer.apply_chat_template, tokenize=False, add_generation_prompt=True)
    added = tokenizer.encode("")  # the special tokens that it puts around a text
    positions = getattr(model.config, "max_position_embeddings", context)

    def generate_with_library(prompt: list[int], most: int, receive: Receiver) -> None:
        def is_finished(ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
            return torch.tensor([not receive(int(ids[0, -1]))], device=ids.device)

        ids = torch.tensor([prompt], device=model.device)
        with hub.quiet_transformers():
            model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=most,
                min_length=0,
                num_beams=1,
                stopping_criteria=[is_finished],
                **sampling,
            )

    return Backend(
        description=f"{precision or 'float32'} weights, in transformers",
        context=min(context, positions, tokenizer.model_max_length),
        generate=generate_with_library,
        encode=partial(tokenizer.encode, add_special_tokens=False, verbose=False),
        decode=partial(tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False),
        special_tokens=tokenizer.all_special_tokens + _special(tokenizer.added_tokens_decoder),
        template=render if tokenizer.chat_template else None,
        start=[each for each in added if each == tokenizer.bos_token_id][:1],
        end=added[-1:] if model.config.is_encoder_decoder else None,
    )
