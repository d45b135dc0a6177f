import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional as F

import labkit
from labkit import data, training
from labkit_teach.bench import (
    assistant,
    assistant_batches,
    assistant_recipe,
    fused_llama,
    runner,
    time_to_loss,
)

TINY = assistant_recipe.Plan(merges=40, width=64, layers=2, tokens=256)


@pytest.fixture
def corpus():
    whole = data.load("conversations")
    return data.Corpus("small", whole.parts | {"valid": whole["valid"][:4], "test": whole["test"][:2]})


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_the_fast_pass_and_the_cached_pass_agree_with_the_plain_one(dtype, tolerance):
    torch.manual_seed(0)
    model, ids = assistant_recipe.make_model(50, TINY).cpu(), torch.randint(50, (3, 9))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    plain, cache = model.hidden_states(ids), []
    assert (fused_llama.hidden_states(model, ids, dtype)[1] - plain).abs().max() < tolerance
    in_parts = [model.hidden_states(part, cache) for part in ids.split([5, 1, 3], dim=1)]
    assert torch.allclose(torch.cat(in_parts, dim=1), plain, atol=1e-4)


def test_the_two_halves_give_the_gradients_of_the_plain_loss(corpus):
    torch.manual_seed(0)
    template = assistant_recipe.make_template(corpus["train"], TINY.merges)
    model = assistant_recipe.make_model(len(template), TINY).cpu()
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    ids, weights, tags, tag_weights = batch = next(
        assistant_batches.batches(corpus["train"], template, 256, 320)
    )
    middle = model.blocks[0](model.tokens(ids))[0]
    tag_logits = F.layer_norm(middle, [TINY.width]) @ model.tokens.weight[template.end :].T
    loss = (F.cross_entropy(model(ids[:, :-1]).mT, ids[:, 1:], reduction="none") * weights[:, 1:]).sum()
    loss += (F.cross_entropy(tag_logits.mT, tags - template.end, reduction="none") * tag_weights).sum()
    expected = torch.autograd.grad(loss, list(model.parameters()))
    with ThreadPoolExecutor(1) as worker:
        assistant_recipe.set_gradients(model, batch, torch.float32, worker)
    torch.testing.assert_close([each.grad for each in model.parameters()], expected, atol=1e-4, rtol=1e-3)


def test_a_batch_weights_the_calls_and_tags_their_values(corpus, monkeypatch):
    monkeypatch.setattr(assistant_batches, "SWAPPED", 0)
    template = assistant_recipe.make_template(corpus["train"], TINY.merges)
    ids, weights, tags, _ = next(assistant_batches.batches(corpus["train"], template, 256, 320))
    assert weights.sum() == pytest.approx(1) and not weights[ids == template.row].any()
    for row, weighted, tagged in zip(ids.tolist(), weights, tags, strict=True):
        start = next(index for index, token in enumerate(row) if token in template.tools.values())
        end = row.index(template.end, start)
        assert (weighted[start : end + 1] == weights.max()).all() and weighted[:start].max() < weights.max()
        for name, value in template.decode(row[start:end])["tool_call"]["arguments"].items():
            assert template.show(torch.tensor(row)[tagged == template.fields[name]]).strip() == value


def test_a_later_call_is_an_example_only_if_its_turns_give_its_values():
    def exchange(request, tool, city):
        return [
            {"role": "user", "content": request},
            {"role": "assistant", "tool_call": {"name": tool, "arguments": {"city": city}}},
            {"role": "tool", "content": []},
            {"role": "assistant", "content": "Done."},
        ]

    weather = exchange("The weather in Reno?", "GetWeather", "Reno")
    messages = exchange("A hotel in Napa?", "FindHotel", "Napa") + weather
    messages += exchange("And in Davis?", "GetWeather", "Davis") + exchange(
        "A bus there?", "FindBus", "Davis"
    )
    assert list(assistant_batches.later_calls(messages, {})) == [weather[:2]]


def test_a_swapped_value_changes_everywhere_but_not_inside_a_word():
    def conversation(city):
        return [
            {"role": "user", "content": f"{city}? Yes, {city}. I like Napalese food."},
            {"role": "assistant", "tool_call": {"name": "Napa", "arguments": {"city": city}}},
        ]

    swaps = data.ValueSwaps([conversation(f"Town {n}") for n in range(20)], probability=1, novel=0.5)
    original = conversation("Napa")
    variant = swaps(original, random.Random(0))
    city = variant[1]["tool_call"]["arguments"]["city"]
    assert city.startswith("T") and variant == conversation(city) and original == conversation("Napa")


@pytest.mark.parametrize("across_tools", [False, True])
def test_a_value_comes_from_another_tool_only_if_asked(across_tools):
    def conversation(tool, date):
        return [
            {"role": "user", "content": f"On {date}, please."},
            {"role": "assistant", "tool_call": {"name": tool, "arguments": {"date": date}}},
        ]

    bookings = [conversation("Book", f"May {day}") for day in range(1, 20)]
    swaps = data.ValueSwaps(bookings, probability=1, novel=0, across_tools=across_tools)
    variant = swaps(conversation("Forecast", "Monday"), random.Random(0))
    assert ("May" in variant[0]["content"]) == across_tools


def test_the_baseline_recalls_a_training_conversation_and_text_is_no_call(corpus):
    messages = corpus["train"][0]
    index = training.first_call(messages)
    answer = training.NearestConversation(corpus["train"]).respond(messages[:index])
    assert set(training.call_accuracy([answer, messages[-1]], [messages[index]] * 2).values()) == {50}


@pytest.mark.slow
def test_both_benchmarks_run_at_any_time_limit(corpus, tmp_path):
    result = assistant.benchmark(corpus, *runner._entry("assistant-100s", None).arguments)
    assert result.figures["million_tokens"] > 0
    loaded, asked = labkit.load(labkit.save(result.model, tmp_path)), corpus["test"][0][:1]
    assert loaded.respond(asked) == result.model.respond(asked)
    figures = time_to_loss.benchmark(corpus, 10).figures
    assert (figures["times_sooner"] > 0) == (figures["loss"] <= figures["stock_loss"])
