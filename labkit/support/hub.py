"""Load models and tokenizers from the Hugging Face hub, at pinned revisions, and from the cache if possible."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

REVISIONS = {  # what the stored outputs were made with
    "distilbert/distilbert-base-uncased": "12040accade4e8a0f71eabdb258fecc2e7e948be",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "714eb0fa89d2f80546fda750413ed43d93601a13",
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Import transformers, and silence its warnings and progress bars within a `with` block."""
    import transformers
    from huggingface_hub import utils

    logging = transformers.logging
    with ExitStack() as afterwards:
        afterwards.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            if utils.are_progress_bars_disabled():  # transformers' switch throws the hub's too
                afterwards.callback(utils.disable_progress_bars)
            afterwards.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield transformers


def full_name(name: str) -> str:
    """Add the owner to the short name of one of the course's models, such as "distilgpt2"."""
    known = (each for each in REVISIONS if each.endswith(f"/{name}") and not Path(name).exists())
    return next(known, name)


@contextmanager
def _offline() -> Iterator[None]:
    """Forbid the hub's client to make requests. `local_files_only` alone still asks for an adapter if peft is here."""
    from huggingface_hub import constants, utils

    # Before version 1, the client reads this setting only when it opens a session.
    reset_sessions = getattr(utils, "reset_sessions", lambda: None)
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        reset_sessions()
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
        reset_sessions()


def cache_first(loader: Callable[..., Any], name: str, **options: Any) -> Any:
    """Call `loader` on the cached files, and let it use the network only if some are missing.

    Otherwise the hub's client asks for newer files first, which takes minutes on a bad network.
    """
    name = full_name(name)
    options = {"revision": REVISIONS.get(name, "main")} | options
    with _offline(), suppress(OSError, AttributeError):  # the latter is transformers 4, without weights
        return loader(name, **options | {"local_files_only": True})
    try:
        return loader(name, **options)
    except Exception as error:
        if type(error).__module__.startswith("httpx"):  # its connection errors are not OSErrors
            raise OSError(f"{type(error).__name__}: {error}") from error
        raise


def load(name: str) -> tuple[Any, Any]:
    """Return a network and its tokenizer. Raise OSError unless both are cached or can be downloaded."""
    return load_network(name), load_tokenizer(name, add_prefix_space=True)


def load_network(name: str, writing: bool = False) -> Any:
    """Load a network without its head, unless it is an encoder-decoder that will generate text (`writing`)."""
    with quiet_transformers() as transformers:
        options: dict[str, Any] = {"attn_implementation": "eager"}  # the kind that gives maps
        if hasattr(transformers.PreTrainedModel, "use_kernels"):
            options["use_kernels"] = False  # on a GPU, it would fetch compiled code
        writes = writing and cache_first(transformers.AutoConfig.from_pretrained, name).is_encoder_decoder
        kind = transformers.AutoModelForSeq2SeqLM if writes else transformers.AutoModel
        return cache_first(kind.from_pretrained, name, **options)


def load_as(auto_class: Any, name: str, **options: Any) -> tuple[Any, Any]:
    """Load a model in float32 with one of transformers' `AutoModel` classes, and return it with its tokenizer."""
    with quiet_transformers():
        model = cache_first(auto_class.from_pretrained, name, **options)
    return model.to(torch.float32), load_tokenizer(name)


def untrained_as(auto_class: Any, name: str, **options: Any) -> tuple[Any, Any]:
    """Build a tiny untrained model of an `AutoModel` class, and a byte-level tokenizer that needs no files."""
    with quiet_transformers() as transformers:
        causal_family = "gpt2" if "gpt2" in name else "llama"
        family = causal_family if "CausalLM" in auto_class.__name__ else "distilbert"
        end = "[SEP]" if family == "distilbert" else "</s>"
        tokenizer = transformers.ByT5Tokenizer(eos_token=end, mask_token="<mask>", extra_ids=0)
        tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
        sizes = {"hidden_size": 32, "intermediate_size": 64, "hidden_dim": 64, "vocab_size": len(tokenizer)}
        sizes["tie_word_embeddings"] = True  # as in each of the course's models
        config = transformers.AutoConfig.for_model(
            family, num_hidden_layers=2, num_attention_heads=2, **sizes | options
        )
        return auto_class.from_config(config).eval(), tokenizer


def tokenizer_file(name: str) -> str:
    """Return the path of a model's tokenizer.json. If it is cached, transformers is not imported."""
    return cache_first(_tokenizer_file, name)


def _tokenizer_file(name: str, revision: str, local_files_only: bool = False) -> str:
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(name, "tokenizer.json", revision=revision, local_files_only=local_files_only)
    if not local_files_only:
        with suppress(OSError):  # without its settings, this file would later pass for the whole tokenizer
            _tokenizer(name, revision=revision)
    return path


def load_tokenizer(name: str, **options: Any) -> Any:
    """Load a model's tokenizer. Raise OSError unless it is cached or can be downloaded."""
    return cache_first(_tokenizer, name, **options)


def _tokenizer(name: str, **options: Any) -> Any:
    missing = OSError(f"{name} has its weights here, but not its tokeniser.")
    with quiet_transformers() as transformers:
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        except (TypeError, ValueError, AttributeError, ImportError) as error:  # transformers 4, without files
            raise missing from error
    # Without files, transformers 5 makes a tokeniser that knows no word.
    if not tokenizer.get_vocab().keys() - {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab(), "▁"}:
        raise missing
    return tokenizer
