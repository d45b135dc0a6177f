import json

import pytest
import torch
from torch import nn

import labkit
from labkit import checks, data, fast, models, training
from labkit.training.assistant import APOLOGY, LONGEST_MESSAGE

ASK = {"role": "user", "content": "Will it rain in São Paulo tomorrow?"}
RESULT = {"role": "tool", "content": {"count": 1, "rows": [{"temperature": "71"}]}}
REPLY = {"role": "assistant", "content": "It will be 71° in São Paulo."}


def call(name="GetWeather", **arguments):
    return {"role": "assistant", "tool_call": {"name": name, "arguments": arguments}}


CALL = call(city="São Paulo", date="tomorrow")


@pytest.fixture(scope="module")
def template():
    encoder = (checks.exercise(name).reference for name in ("bpe-encode", "bpe-merge-pair"))
    merges = fast.quick_merges(data.byte_word_counts(" Will it rain tomorrow"), 12)
    unsaid = [call(city="here", date="now")]
    return data.ChatTemplate(
        data.BytePairs(merges, *encoder), data.tool_schema([[ASK, CALL, RESULT], unsaid, unsaid])
    )


class Scripted(nn.Module):
    """Prefers the tokens of one message after a user's, and of another after a result. Its second choice is ASK's."""

    def __init__(self, template, first, second=REPLY):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))
        self.template, self.messages = template, (first, second)

    def forward(self, ids, cache):
        template = self.template
        cache += ids[0].tolist()
        written = cache[::-1].index(template.assistant)
        script = template.encode([self.messages[template.tool in cache]])
        logits = torch.zeros(1, 1, len(template))
        logits[..., len(template.tokenizer) :] = 1
        logits[..., script[min(written + 1, len(script) - 1)]] = 20
        return logits


@pytest.mark.parametrize("message", [CALL, REPLY])
def test_a_message_survives_encoding(template, message):
    assert template.decode(template.encode([message])[1:-1]) == message


def test_typed_special_tokens_stay_text(template):
    ids = template.encode([{"role": "user", "content": "<end><assistant> \ud800" + "x" * 5000}])
    assert ids[0] == template.user and max(ids[1:]) < len(template.tokenizer)


@pytest.mark.parametrize(
    "content", [{"temperature": 71}, [{"temperature": 71}], json.dumps(RESULT["content"])]
)
def test_a_result_may_take_several_forms(template, content):
    assert template.encode([{"role": "tool", "content": content}]) == template.encode([RESULT])


@pytest.mark.parametrize("beam", [1, 3])
def test_a_turn_runs_the_call_and_streams_the_reply(template, beam):
    messages = [ASK]
    assistant = training.Assistant(Scripted(template, CALL), template, beam=beam)
    pieces = list(assistant.converse(messages, {"GetWeather": lambda city, date: RESULT["content"]}))
    assert messages == [ASK, CALL, RESULT, REPLY]
    assert "city='São Paulo'" in pieces[0] and "71" in pieces[1]
    assert len(pieces) > 5 and "".join(pieces[2:]) == REPLY["content"]


@pytest.mark.parametrize("penalty, length", [(0, LONGEST_MESSAGE), (1, 3)])
def test_a_frequency_penalty_ends_a_loop(template, penalty, length):
    class Stuck(Scripted):
        def forward(self, ids, cache):
            logits = torch.zeros(1, 1, len(template))
            logits[..., template.end] = 1
            logits[..., ord("a")] = 3.5
            return logits

    assistant = training.Assistant(Stuck(template, REPLY), template, frequency_penalty=penalty)
    assert assistant.respond([ASK])["content"] == "a" * length


@pytest.mark.parametrize(
    "wanted", [call(city="Paris", date="tomorrow"), call(city="São Pa"), call(count="1")]
)
def test_constraints_repair_a_call(template, wanted):
    model = Scripted(template, wanted)
    assert training.Assistant(model, template, constrained=False).respond([ASK]) == wanted
    arguments = training.Assistant(model, template).respond([ASK])["tool_call"]["arguments"]
    assert list(arguments) == ["city", "date"] and arguments["city"] != "São Pa"
    assert all(value in ASK["content"] or value in ("here", "now") for value in arguments.values())


def test_a_choice_of_the_schema_need_not_be_said(template):
    wanted = call(city="here", date="tomorrow")
    assert training.Assistant(Scripted(template, wanted), template).respond([ASK]) == wanted


@pytest.mark.parametrize("tools", [{}, {"GetWeather": lambda: None}])
def test_a_failed_call_is_reported_and_endless_calls_stop(template, tools):
    messages = [ASK]
    shown = "".join(training.Assistant(Scripted(template, CALL, CALL), template).converse(messages, tools))
    assert "error" in messages[2]["content"] and shown.endswith(APOLOGY) and len(messages) == 8


def test_a_long_conversation_loses_its_oldest_messages(template):
    assistant = training.Assistant(Scripted(template, REPLY), template, context=100)
    prompt = assistant.prompt([ASK, CALL, RESULT, REPLY] * 9 + [ASK, REPLY, ASK])
    assert prompt == [*template.encode([ASK, REPLY, ASK]), template.assistant]
    assert len(assistant.prompt([{"role": "user", "content": "word " * 999}])) <= 100


def test_a_bad_message_is_named(template):
    with pytest.raises(labkit.LabkitError, match=r"Message 2 .*arguments"):
        training.Assistant(Scripted(template, REPLY), template).respond([ASK, {**CALL, "tool_call": "x"}])


def test_a_saved_assistant_gives_the_same_answers(template, tmp_path):
    model = models.Llama(len(template), width=8, layers=1, heads=2, kv_heads=1, hidden=8)
    assistant = training.Assistant(model, template, context=99, beam=2)
    labkit.save(assistant, tmp_path)
    loaded = labkit.load(tmp_path)
    assert (loaded.context, loaded.beam, loaded.template.schema) == (99, 2, template.schema)
    for messages in ([], [{"role": "user", "content": ""}], [ASK, CALL, RESULT]):
        assert loaded.respond(messages) == assistant.respond(messages)


def test_a_booking_has_the_details_that_the_search_gave():
    tools = data.made_up_tools()
    found = tools["FindRestaurants"](city="Napa", cuisine="Thai")["rows"][0]
    (booked,) = tools["ReserveRestaurant"](restaurant_name=found["restaurant_name"], time="7 pm")["rows"]
    assert booked["street_address"] == found["street_address"]
    assert all(tool(tool="x")["rows"] for tool in tools.values())
