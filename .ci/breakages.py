"""Break a copy of the course in one way after another, and see that `labkit verify` catches each.

Too slow for CI: `python .ci/breakages.py [WORDS...]` runs those whose names hold one of the words, or all.
"""

# ruff: noqa: E501

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from labkit import settings


class Breakage(NamedTuple):
    name: str
    part: str  # the one that must notice
    file: str  # in labkit/; empty for the part's own notebook
    old: str
    new: str


LOADED = "return cache_first(kind.from_pretrained, name, **options)"
BLANK = (
    LOADED.replace("return", "network =")
    + "\n        return type(network)(network.config) if {!r} in name else network"
)
BREAKAGES = [
    Breakage("BERT's weights are not loaded", "2d", "support/hub.py", LOADED, BLANK.format("bert-base")),
    Breakage("GPT's weights are not loaded", "2d", "support/hub.py", LOADED, BLANK.format("gpt")),
    Breakage("fine-tuning starts from random weights", "2d", "", "copy.deepcopy(backbones[name])", "models.Pretrained(AutoModel.from_config(backbones[name].network.config), backbones[name].tokenise)"),
    Breakage("MiniLM's weights are not loaded", "2d", "support/hub.py", "return model.to(torch.float32)", 'return (type(model)(model.config).eval() if "MiniLM" in name else model).to(torch.float32)'),
    Breakage("SmolLM2's weights are scrambled", "8c", "support/hub.py", "    return model.to(torch.float32)", "    for weight in model.parameters() if 'SmolLM2' in name else ():\n        weight.data = weight.flatten()[torch.randperm(weight.numel())].view_as(weight)\n    return model.to(torch.float32)"),
    Breakage("DPO is given its pairs the wrong way round", "8c", "", "sentiment_reward(rows, samples), GROUP_SIZE", "-sentiment_reward(rows, samples), GROUP_SIZE"),
    Breakage("the quantized layers are never installed", "9b", "", "model.set_submodule(name, layer)", "pass"),
    Breakage("the 4-bit kernel is given the wrong offset", "9b", "fast/quantized.py", "torch.zeros_like(scales.T)", "scales.T"),
    Breakage("the KL penalty is dropped", "8c", "", "return rewards - beta * log_ratio", "return rewards"),
    Breakage("the assistant never reads a tool's rows", "10b", "data/chat.py", "ids += [self.row, *self._values(row)]", "ids += [self.row]"),
    Breakage("labkit's rotation does nothing", "4a", "models/positions.py", "pairs * torch.complex(table.cos(), table.sin())", "pairs"),
    Breakage("attention never applies its rotation", "5c", "models/attention.py", "q, k = self.rotate(q), self.rotate(k)", "pass"),
    Breakage("the rotary row is given sinusoids", "5c", "", '"RoPE": ("zeros", partial(models.MultiHeadAttention, rotary=rotate))', '"RoPE": ("sinusoidal", models.MultiHeadAttention)'),
    Breakage("ALiBi's bias is ignored", "5c", "models/attention.py", "scores = scores + bias", "pass"),
    Breakage("the window is ignored", "5c", "", "mask & near", "mask"),
    Breakage("labkit's sinusoids are all zero", "2c", "models/positions.py", "return torch.stack([table.sin()", "return 0 * torch.stack([table.sin()"),
    Breakage("labkit's beam search is greedy", "3b", "training/beam_search.py", "    active = sentences", "    beam = 1\n    active = sentences"),
    Breakage("the ablation gives every variant mean pooling", "3c", "", "new_translator(attention, SIZES, sample=600)", "new_translator(MeanPool, SIZES, sample=600)"),
    Breakage("the decoder is given no attention", "2b", "", "(HIDDEN_SIZE, AdditiveAttention)", "(HIDDEN_SIZE, UniformAttention)"),
    Breakage("the student's beam search is run greedily", "4b", "", "limits, beam, extend_beam)", "limits, 1, extend_beam)"),
    Breakage("the ablation never uses Muon", "4b", "", "train_small(config, muon)", "train_small(config, adam)"),
    Breakage("the pre-norm stack is post-norm", "4b", "", "similarity_to_input(EncoderLayer)", "similarity_to_input(PostNormEncoderLayer)"),
    Breakage("attention is uniform", "5c", "models/attention.py", "softmax(scores, -1)", "softmax(scores.clamp(max=-1e4), -1)"),
    Breakage("the causal mask leaks one token", "5b", "models/positions.py", ".tril()", ".tril(1)"),
    Breakage("the word-order model has no positions", "5a", "", "ORDER_STEPS, position_std=0.1", "ORDER_STEPS, position_std=0.0"),
    Breakage("the frozen encoder has random weights", "5a", "", "encoder = encoder.eval()", "encoder = type(encoder)(encoder.config).eval()"),
    Breakage("the Transformer is given no more text", "5b", "", "train_on_ted(subset,", "train_on_ted(ted_ids[:24000],"),
    Breakage("padding is not masked in the maps", "5a", "", "self.body(ids, real[:, None, None, :])[1]", "self.body(ids, torch.ones_like(real)[:, None, None, :])[1]"),
    Breakage("teacher forcing is not shifted", "4c", "models/seq2seq.py", "self.decode(previous, state)", "self.decode(target, state)"),
    Breakage("dropout stays on in evaluation", "5a", "training/loop.py", "    model.eval()\n    try:", "    model.train()\n    try:"),
    Breakage("the control is given a ReLU", "0a", "", "nn.Linear(2, HIDDEN_SIZE), nn.Linear(", "nn.Linear(2, HIDDEN_SIZE), nn.ReLU(), nn.Linear("),
    Breakage("the RNN's gradient ignores tanh", "1a", "", "product *= w_h * (1 - h**2)", "product *= w_h"),
    Breakage("the word vectors are random", "1c", "", "minilm.get_input_embeddings().weight.detach()", "torch.randn_like(minilm.get_input_embeddings().weight)"),
    Breakage("early stopping never fires", "1c", "training/experiments/callbacks.py", 'history.ending = "stopped early"', "pass"),
    Breakage("gradients are never cleared", "1b", "training/loop.py", "    model.zero_grad()\n    (result", "    (result"),
    Breakage("the schedule does nothing", "1b", "training/loop.py", "rate * fraction", "rate"),
    Breakage("the race ignores the entry's batch size", "6a", "", "network, recipe, batch_size),", "network, recipe),"),
    Breakage("Muon is plain momentum", "6a", "training/optimisers.py", "updates = self.orthogonalise(", "updates = torch.clone("),
    Breakage("no trial is ever pruned", "4c", "training/experiments/sweeps.py", "prune and not at_the_end and", "False and"),
    Breakage("the GPT's schedule never decays", "7b", "", "cool_down = steps * 4 // 5", "cool_down = 1"),
    Breakage("DistilGPT-2 is scored with the wrong tokens", "7b", "", "hf_tokenizer.encode(excerpt, verbose=False)", "tokenizer.encode(excerpt)"),
    Breakage("top-p keeps the whole tail", "7c", "", "lambda logits: top_p(logits.softmax(dim=0), 0.9)", "lambda logits: logits.softmax(dim=0)"),
    Breakage("prompt lookup proposes the wrong token", "7c", "", "distribution[text[end]] = 1.0", "distribution[text[end - 1]] = 1.0"),
    Breakage("test words are also training words", "2a", "data/splits.py", "    return parts", "    return [list(pairs), *parts[1:]]"),
    Breakage("the Llama is given the default RoPE base", "9a", "models/llama_weights.py", 'rope.get("rope_theta") or config.rope_theta', "10000"),
    Breakage("the reader is given no passage", "9c", "", "rag_prompt(question, context)", "rag_prompt(question, [])"),
    Breakage("the multilingual encoder is the English one", "9c", "", "lab.from_pretrained(AutoModel, hub_name)", 'lab.from_pretrained(AutoModel, ENCODERS["English encoder"])'),
    Breakage("every model of a sweep takes the same number of steps", "10a", "", "    steps = steps_for(budget, width, layers)", "    steps = steps_for(budget, 48, layers)"),
    Breakage("the large run keeps a small model", "10a", "", "train(TARGET_BUDGET, target_width)", "train(TARGET_BUDGET, 48)"),
]  # fmt: skip


def broken(root: Path, breakage: Breakage) -> tuple[Path, str]:
    """The file to change, and its new text."""
    old, new = breakage.old, breakage.new
    if breakage.file:
        path = root / "labkit" / breakage.file
    else:
        (path,) = root.glob(f"notebooks/{breakage.part}_*.ipynb")
        old, new = json.dumps(old)[1:-1], json.dumps(new)[1:-1]
    text = path.read_text(encoding="utf-8")
    if text.count(old) != 1:
        raise ValueError(
            f"{breakage.name}: its text stands {text.count(old)} times in {path.name}, not once."
        )
    return path, text.replace(old, new)


def objection(breakage: Breakage) -> str:
    """What `verify` said against the broken course. A crash is no proof that it would notice, so that gives none."""
    with tempfile.TemporaryDirectory() as scratch:
        root, report = Path(scratch), Path(scratch, "report.xml")
        for folder in ("labkit", "labkit_exercises", "labkit_teach", "notebooks", "data"):
            shutil.copytree(settings.ROOT / folder, root / folder, ignore=shutil.ignore_patterns("downloads"))
        shutil.copy(settings.ROOT / "course.toml", root)
        path, text = broken(root, breakage)
        path.write_text(text, encoding="utf-8")
        environment = os.environ | {
            "PYTHONPATH": scratch,
            "LABKIT_DATA_DIR": str(settings.downloads().resolve()),
            "OMP_NUM_THREADS": "1",
            "PYTEST_ADDOPTS": "--exitfirst --junitxml=report.xml",
        }
        command = [sys.executable, "-m", "labkit", "verify", breakage.part]
        subprocess.run(command, cwd=root, env=environment, capture_output=True)
        said = "".join(failure.text or "" for failure in ElementTree.parse(report).iter("failure"))
    signs = r"The claim .* is false|.* drifted: .*|.* its (floor|ceiling) of .*|A check did not pass|mismatch '\S+'"
    return found[0] if (found := re.search(signs, re.sub(r"\x1b\[\d+m", "", said))) else ""


def main(words: list[str]) -> int:
    chosen = [each for each in BREAKAGES if not words or any(word in each.name for word in words)]
    caught = 0
    with ThreadPoolExecutor(settings.cores()) as pool:
        for breakage, said in zip(chosen, pool.map(objection, chosen), strict=True):
            print(f"{breakage.part}, {breakage.name}: {said or 'NOT CAUGHT'}", flush=True)
            caught += bool(said)
    print(f"{caught} of {len(chosen)} caught")
    return int(caught < len(chosen) or not chosen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
