"""Describe a model as JSON, and build it again. Building calls only the parts listed here or passed by the user."""

import base64
import json
from collections import Counter, OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from labkit import data, models, settings
from labkit.data.chat import Schema
from labkit.data.subwords import Pieces
from labkit.data.text import tokens_and_gaps
from labkit.data.tokens import version1
from labkit.models.attention import KeysFirstAdapter
from labkit.models.heads import Embedding, TiedEmbedding
from labkit.models.layers import Dropout, Neighbours
from labkit.models.network import Network
from labkit.models.pretrained import hub_tokens, word_tokens
from labkit.models.tagging import BiLSTM, Committee, TaggingNetwork
from labkit.settings import LabkitError
from labkit.support import hub
from labkit.training.assistant import Assistant
from labkit.training.storage.objects import is_hook_table
from labkit.training.tagger import Tagger, lowercased, spelling
from labkit.training.translator import Translator

# Saved files hold these names and no module paths. If a part is renamed, add its old name at the end.
PARTS: dict[str, Any] = {
    part.__name__: part
    for part in (
        *(part for part in vars(models).values() if callable(part) and hasattr(part, "__name__")),
        *(TaggingNetwork, BiLSTM, Committee, Embedding, TiedEmbedding, Dropout, Neighbours, KeysFirstAdapter),
        *(nn.LSTMCell, hub_tokens, word_tokens),
        *(str.split, list, version1.tokenise, version1.treebank_tokens, lowercased, spelling),
    )
} | {
    "tokenise 2": data.tokenise,
    "treebank_tokens 2": data.treebank_tokens,
    "tokens_and_gaps": tokens_and_gaps,
}
VOCABULARIES = {kind.__name__: kind for kind in (data.Vocabulary, data.Words, data.Characters, data.Subwords)}
ACTIVATIONS = """celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu log_softmax logsigmoid
    mish relu relu6 selu sigmoid silu softmax softplus softsign tanh"""
TORCH_PARTS: dict[str, Any] = {
    **{name: getattr(nn, name) for name in nn.modules.__all__},
    **{name: getattr(torch, name) for name in ("tanh", "sigmoid", "relu", "softmax", "log_softmax")},
    "NonDynamicallyQuantizableLinear": nn.modules.linear.NonDynamicallyQuantizableLinear,  # in nn.MultiheadAttention
    **{name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)},
    **{f"F.{name}": getattr(nn.functional, name) for name in ACTIVATIONS.split()},
}


def is_from_transformers(value: Any) -> bool:
    return type(value).__module__.startswith("transformers.")


def is_hub_part(value: Any) -> bool:
    """Return whether this is a pretrained model or tokenizer. It is stored as text, so that it loads offline."""
    return is_from_transformers(value) and (hasattr(value, "config") or hasattr(value, "backend_tokenizer"))


@dataclass
class Codec:
    """Turns objects into JSON with `describe`, and JSON into objects with `build`."""

    path: Path  # the file, for messages
    references: Mapping[str, Any]  # each exercise's reference solution
    yours: dict[str, Any] = field(default_factory=dict)  # the user's own classes and functions, by name
    # The JSON refers to these by number, so that each is stored once.
    vocabulary_facts: list[dict[str, Any]] = field(default_factory=list)
    tensors: dict[int, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.known = {"borrowed": self.references, "torch": TORCH_PARTS, "part": PARTS}
        self.names = {id(parts[name]): {kind: name} for kind, parts in self.known.items() for name in parts}
        self.numbers: dict[int, int] = {}  # of the vocabularies and tensors that were described, by id
        self.vocabularies: dict[int, data.Vocabulary] = {}  # those that were built, by number

    def describe(self, value: Any) -> Any:
        """Return a plain value unchanged, and anything else as {kind: content}."""
        describe = self.describe
        match value:
            case np.integer() | np.floating() | np.bool_():
                return value.item()
            case _ if type(value) in (type(None), bool, int, float, str):
                return value
            case list() if type(value) is list:
                return [describe(item) for item in value]
            case tuple() if type(value) in (tuple, torch.Size):
                return {"tuple": describe(list(value))}
            case dict() if type(value) in (dict, OrderedDict):
                return {"dict": [describe(list(item)) for item in value.items()]}
            case set():
                return {"set": describe(sorted(value, key=repr))}
            case partial():
                return {"partial": describe([value.func, list(value.args), value.keywords])}
            case data.Vocabulary():
                return {"vocabulary": self._number_vocabulary(value)}
            case Pieces():
                return {"pieces 2": describe([base64.b64encode(value.encoding).decode(), value.words])}
            case Translator():
                fields = [value.model, value.source, value.target, value.beam, value.length_penalty]
                return {"translator": describe(fields)}
            case Tagger():
                return {"tagger": describe([value.model, value.words, value.pieces, value.tags])}
            case Assistant():
                fields = [value.model, value.template, value.context, value.constrained, value.beam]
                return {"assistant": describe(fields)}
            case data.ChatTemplate():
                merges = [[token.hex() for token in pair] for pair in value.tokenizer.merges]
                return {"chat template": describe([merges, list(value.schema)])}
            case Network():
                return {"network": describe(value.made)}
            case _ if is_hub_part(value) and hasattr(value, "config"):
                return {"hub network": value.config.to_json_string(use_diff=False)}
            case _ if is_hub_part(value):
                return {"hub tokeniser": value.backend_tokenizer.to_str()}
            case nn.Module():  # it has not recorded its arguments, so it is saved by its attributes
                attributes = {k: v for k, v in value.__getstate__().items() if not is_hook_table(k, v)}
                return {"module": describe([type(value), attributes])}
            case Tensor():
                number = self.numbers.setdefault(id(value), len(self.tensors))
                self.tensors.setdefault(number, value.detach().clone())
                return {"tensor": [number, isinstance(value, nn.Parameter), value.requires_grad]}
            case torch.device():
                return {"device": None}
        return self.names.get(id(value)) or {"yours": self._name(value)}

    def _name(self, part: Any) -> str:
        name = getattr(part, "__name__", "")
        is_method = isinstance(part, MethodType) or isinstance(getattr(part, "__self__", None), Tensor | list)
        if not callable(part) or not name.isidentifier() or is_method:
            raise LabkitError(
                f"The model holds {part!r:.60}, which cannot be saved. Use a named class or function."
            )
        if self.yours.setdefault(name, part) is not part:
            raise LabkitError(
                f"The model uses two different definitions of {name}. Rename one, or build it again."
            )
        return name

    def _number_vocabulary(self, vocabulary: data.Vocabulary) -> int:
        kind = type(vocabulary)
        if VOCABULARIES.get(kind.__name__) is not kind:
            raise LabkitError(f"Only labkit's own vocabularies can be saved, not a {kind.__name__}.")
        if id(vocabulary) not in self.numbers:
            self.numbers[id(vocabulary)] = len(self.vocabulary_facts)
            facts = {
                "kind": kind.__name__,
                "split": self.describe(vocabulary.split),
                "tokens": list(vocabulary.ids),
                "counts": vocabulary.counts,
                "spellings": getattr(vocabulary, "spellings", None),
            }
            self.vocabulary_facts.append(facts)
        return self.numbers[id(vocabulary)]

    def _vocabulary(self, facts: dict[str, Any]) -> data.Vocabulary:
        vocabulary = object.__new__(VOCABULARIES[facts["kind"]])
        vocabulary.split, vocabulary.counts = self.build(facts["split"]), Counter(facts["counts"])
        vocabulary.number(facts["tokens"])
        if isinstance(vocabulary, data.Words):
            vocabulary.spellings = facts["spellings"]
        return vocabulary

    def build(self, facts: Any) -> Any:
        if isinstance(facts, list):
            return [self.build(item) for item in facts]
        if not isinstance(facts, dict):
            return facts
        ((kind, content),) = facts.items()
        match kind, self.build(content):
            case "tuple", items:
                return tuple(items)
            case "dict", items:
                return dict(items)
            case "vocabulary", number:
                if number not in self.vocabularies:
                    self.vocabularies[number] = self._vocabulary(self.vocabulary_facts[number])
                return self.vocabularies[number]
            case "pieces", text:
                return Pieces(base64.b64decode(text), version1.tokenise)
            case "pieces 2", (text, words):
                return Pieces(base64.b64decode(text), words)
            case "translator", fields:
                return Translator(*fields)
            case "tagger", fields:
                tagger = object.__new__(Tagger)
                tagger.model, tagger.words, tagger.pieces, tagger.tags = fields
                return tagger
            case "assistant", fields:
                return Assistant(*fields)
            case "chat template", (merges, schema):  # every correct encoder gives the same ids
                pairs = [(bytes.fromhex(left), bytes.fromhex(right)) for left, right in merges]
                encoder = self.references["bpe-encode"], self.references["bpe-merge-pair"]
                return data.ChatTemplate(data.BytePairs(pairs, *encoder), Schema(*schema))
            case "network", made:
                return made()
            case "partial", (function, args, keywords):
                return partial(function, *args, **keywords)
            case "device", _:  # the machine that loads it may have another
                return settings.device()
            case "set", items:
                return set(items)
            case "tensor", (number, is_parameter, requires_grad):
                if is_parameter and not isinstance(self.tensors[number], nn.Parameter):
                    self.tensors[number] = nn.Parameter(self.tensors[number], requires_grad)
                return self.tensors[number]
            case "module", (part, attributes):
                module = object.__new__(part)
                nn.Module.__init__(module)
                module.__setstate__(attributes)
                return module
            case "hub network", text:
                with hub.quiet_transformers() as transformers:
                    config = transformers.AutoConfig.for_model(**json.loads(text))
                    options = {"attn_implementation": "eager", "trust_remote_code": False}
                    return transformers.AutoModel.from_config(config, **options)
            case "hub tokeniser", text:
                from tokenizers import Tokenizer

                with hub.quiet_transformers() as transformers:
                    return transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(text))
            case "borrowed" | "torch" | "part", name if name in self.known[kind]:
                return self.known[kind][name]
            case "yours", name if name in self.yours:
                return self.yours[name]
            case "yours", name:
                raise LabkitError(
                    f"{self.path} was built with your own {name}, and a saved model holds no code. "
                    f"Define it, and load with labkit.load(folder, {name}={name}).{self._if_borrowed(name)}"
                )
        raise LabkitError(
            f"{self.path} needs {content!r:.40}, which this labkit does not have. Update labkit."
        )

    def _if_borrowed(self, name: str) -> str:
        """Return advice for a file from 0.2.0, which did not distinguish a borrowed part from the student's own."""
        return "".join(
            f' If you borrowed it, pass {name}=labkit.checks.exercise("{exercise}").reference.'
            for exercise, part in self.references.items()
            if getattr(part, "__name__", None) == name and part is not PARTS.get(name)
        )
