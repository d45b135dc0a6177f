import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from labkit.models.llama_weights import llama_sizes
from labkit_teach.chat import matrices
from labkit_teach.chat.fast_llama import FastLlama

IDS = list(range(3, 50))


def twins(precision, width=64):
    sizes = {
        "hidden_size": width,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    config = LlamaConfig(
        vocab_size=61, num_hidden_layers=2, tie_word_embeddings=True, initializer_range=0.1, **sizes
    )
    reference = LlamaForCausalLM(config).requires_grad_(False)
    for gain in (each for each in reference.parameters() if each.dim() == 1):
        gain.uniform_(0.5, 1.5)
    return FastLlama(reference.state_dict(), llama_sizes(config), 64, precision), reference


def error(found, expected):
    return (found - expected).norm() / expected.norm()


@pytest.mark.parametrize("width", [64, 24], ids=["with the kernel", "too narrow for it"])
@pytest.mark.parametrize(("precision", "allowed"), [("float32", 1e-5), ("bfloat16", 0.05), ("int8", 0.06)])
def test_prefills_steps_and_edits_give_transformers_logits(precision, allowed, width):
    model, reference = twins(precision, width)
    edited = [*IDS[:10], 1, *IDS[11:]]
    for ids in (IDS[:1], IDS[:30], IDS[:31], IDS[:32], IDS[:40], IDS[:40], edited, IDS[:5], IDS[::-1]):
        assert error(model(ids), reference(torch.tensor([ids])).logits[0, -1]) < allowed, ids


def test_only_new_tokens_are_read_and_in_one_batch(monkeypatch):
    model, _ = twins("int8")
    through_blocks, rows = model._through_blocks, []
    monkeypatch.setattr(
        model, "_through_blocks", lambda x, start: rows.append(len(x)) or through_blocks(x, start)
    )
    for ids in (IDS[:30], IDS[:31], IDS):
        model(ids)
    assert rows == [30, 1, len(IDS) - 31]


def test_an_interrupted_call_leaves_a_valid_cache(monkeypatch):
    model, _ = twins("float32")
    expected = model(IDS)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch.nn.functional, "silu", interrupt)
        model(IDS[::-1])
    assert error(model(IDS), expected) < 1e-5


@pytest.mark.parametrize(
    ("seconds", "chosen"),
    [((1, 2, 4), "int8"), ((3, 2, 4), "int8"), ((9, 2, 4), "bfloat16"), ((9, 9, 4), "float32")],
)
def test_the_trial_takes_the_smallest_precision_that_is_not_slow(seconds, chosen, monkeypatch):
    timings = iter(seconds)
    monkeypatch.setattr(matrices, "_seconds", lambda work: next(timings))
    assert matrices.fastest_precision(torch.randn(8, 16)) == chosen
