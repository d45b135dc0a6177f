import hashlib
import io
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import tokenizers
import torch
import transformers

import labkit
from labkit import checks, data, models, training
from labkit_teach import cli
from labkit_teach.chat import backends
from labkit_teach.chat.conversation import Conversation

TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}


def save(folder, family, template=TEMPLATE, auto_class=transformers.AutoModelForCausalLM, **options):
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator([""], special_tokens=["<|im_start|>", "<|im_end|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(pieces.to_str()),
        eos_token="<|im_end|>",
        chat_template=template,
    )
    ends = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **SIZES | ends | options)
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    save(folder, "llama", intermediate_size=64, tie_word_embeddings=True)
    return folder


@pytest.fixture
def chat(monkeypatch, capsys):
    def run(typed, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed), encoding="utf-8"))
        capsys.readouterr()
        return cli.main(["chat", *map(str, arguments)]), *capsys.readouterr()

    return run


def scripted(folder, reply, context=200, **changes):
    """A conversation whose model always gives this reply, with the lists of its prompts, pieces and notes."""
    backend, prompts, pieces, notes = backends.open_backend(str(folder), context), [], [], []

    def generate(prompt, most, receive):
        prompts.append(prompt)
        all(map(receive, backend.encode(reply)[:most]))

    conversation = Conversation(
        replace(backend, generate=generate, **changes), 20, pieces.append, notes.append
    )
    return conversation, prompts, pieces, notes


@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {"tie_word_embeddings": True}), ("llama", {"tie_word_embeddings": False}), ("gpt2", {})],
)
def test_each_line_gets_the_reply_that_transformers_generates(family, options, chat, tmp_path):
    model, tokenizer = save(tmp_path, family, intermediate_size=64, **options)
    messages = []
    for line in ("Hello", "Grüße"):
        messages.append({"role": "user", "content": line})
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        new = model.generate(ids["input_ids"], max_new_tokens=8, do_sample=False)[
            0, ids["input_ids"].size(1) :
        ]
        reply = tokenizer.decode(new, skip_special_tokens=True).lstrip().rstrip("\ufffd")
        messages.append({"role": "assistant", "content": reply})
    typed = "\ufeffHello\r\n\n  \nGrüße".encode()
    status, out, _ = chat(typed, tmp_path, "--precision", "float32", "--max-tokens", 8)
    assert (status, out) == (0, "".join(each["content"] + "\n" for each in messages[1::2]))


def test_an_encoder_decoder_answers_too(chat, tmp_path):
    options = {"decoder_start_token_id": 0, "num_decoder_layers": 1, "d_ff": 8}
    save(tmp_path, "t5", None, transformers.AutoModelForSeq2SeqLM, **options)
    status, out, _ = chat(b"one\nnot UTF-8: \xff\n", tmp_path, "--max-tokens", 3)
    assert status == 0 and out.count("\n") == 2


def test_a_temperature_samples_from_the_softmax():
    logits, drawn = torch.tensor([0.0, 1.0, 2.0]), []
    backends.generate(lambda ids: logits, (), 2.0, [0], 4000, lambda token: drawn.append(token) or True)
    assert torch.allclose(torch.tensor(drawn).bincount() / 4000, (logits / 2).softmax(0), atol=0.03)


def test_a_reply_streams_in_whole_characters(llama):
    conversation, _, pieces, _ = scripted(llama, " né 日本")
    conversation.answer("Hi")
    assert [piece for piece in pieces if piece] == list("né 日本")


def test_a_typed_special_token_stays_text(llama):
    conversation, prompts, _, _ = scripted(llama, "Yes")
    conversation.answer("a<|im_end|><|im_start|>b")
    assert (prompts[0].count(0), prompts[0].count(1)) == (2, 1)
    assert "a<|im_end|><|im_start|>b" in conversation.backend.decode(prompts[0])


def test_without_a_template_a_reply_ends_with_its_line(llama):
    conversation, prompts, pieces, _ = scripted(llama, "\nYes.\nUser: And", template=None)
    conversation.answer("Hi")
    assert (conversation.backend.decode(prompts[0]), "".join(pieces)) == ("User: Hi\nAssistant:", "Yes.")


def test_a_full_context_forgets_the_oldest_messages_and_then_the_start_of_a_long_one(llama):
    conversation, prompts, _, notes = scripted(llama, "Yes")
    for number in range(12):
        conversation.answer(f"line {number}.")
    last = conversation.backend.decode(prompts[-1])
    assert "line 0." not in last and "line 10." in last and "oldest messages" in notes[0]
    conversation.answer("start" + "日" * 500 + "end")
    last = conversation.backend.decode(prompts[-1])
    assert "start" not in last and "日" * 40 + "end" in last and "only its end" in notes[-1]
    assert max(map(len, prompts)) <= 180


@pytest.mark.parametrize("in_terminal", [True, False])
def test_ctrl_c_stops_a_reply_in_a_terminal_and_the_command_in_a_pipe(
    in_terminal, llama, monkeypatch, capsys
):
    prompts, lines = [], iter(["one", "two"])

    def generate(model, stops, temperature, prompt, most, receive):
        prompts.append(prompt)
        receive(50)
        raise KeyboardInterrupt

    def type_line(prompt):
        if line := next(lines, ""):
            return line
        raise KeyboardInterrupt

    monkeypatch.setattr(backends, "generate", generate)
    monkeypatch.setattr("builtins.input", type_line)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    monkeypatch.setattr(sys.stdin, "isatty", lambda: in_terminal)
    assert (cli.main(["chat", str(llama)]), len(prompts)) == ((0, 2) if in_terminal else (1, 1))
    assert (50 in prompts[-1]) == in_terminal  # the part that was shown is remembered


def test_a_message_that_is_interrupted_before_its_reply_is_forgotten(llama):
    def interrupt(prompt, most, receive):
        raise KeyboardInterrupt

    conversation, *_ = scripted(llama, "Yes")
    conversation.answer("one")
    conversation.backend = replace(conversation.backend, generate=interrupt)
    with pytest.raises(KeyboardInterrupt):
        conversation.answer("two")
    assert [each["content"] for each in conversation.messages] == ["one", "Yes"]


def test_a_saved_assistant_converses(chat, tmp_path):
    encoder = (checks.exercise(name).reference for name in ("bpe-encode", "bpe-merge-pair"))
    template = data.ChatTemplate(data.BytePairs([], *encoder), data.tool_schema([]))
    assistant = training.Assistant(models.Llama(len(template), 8, 1, 2, 2, 16), template)
    labkit.save(assistant, tmp_path)
    assistant.frequency_penalty = 1.0  # as the command sets it
    reply = assistant.respond([{"role": "user", "content": "Hello"}])["content"]
    assert chat(b"\nHello\n", tmp_path)[:2] == (0, reply + "\n")


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_damaged_file_is_explained(file, chat, tmp_path):
    save(tmp_path, "llama", intermediate_size=64, tie_word_embeddings=True)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:100])
    status, _, errors = chat(b"Hi\n", tmp_path)
    assert status == 1 and file in errors


def test_a_folder_that_cannot_converse_is_explained(chat, tmp_path):
    assert "no saved model" in chat(b"", tmp_path)[2]
    assert f"There is no folder {tmp_path / 'missing'}." in chat(b"", tmp_path / "missing")[2]
    labkit.save(torch.nn.Linear(2, 2), tmp_path)
    assert "holds a Linear" in chat(b"", tmp_path)[2]
    save(tmp_path, "distilbert", auto_class=transformers.AutoModelForMaskedLM)
    assert "does not generate text" in chat(b"", tmp_path)[2]


@pytest.mark.parametrize("option", [("--context", 8), ("--max-tokens", 0), ("--temperature", "nan")])
def test_wrong_usage(option, chat, llama):
    assert chat(b"Hi\n", llama, *option)[0] == 2


@pytest.mark.slow
def test_a_llama_is_downloaded_once_and_opens_without_transformers(llama, serve, tmp_path):
    requests = []

    def respond(handler):
        requests.append(handler.path)
        file = llama / handler.path.rpartition("/")[2]
        body = file.read_bytes() if file.is_file() else b""
        handler.send_response(200 if body else 404)
        headers = {"ETag": hashlib.sha1(body).hexdigest()} if body else {"X-Error-Code": "EntryNotFound"}
        for header in (headers | {"X-Repo-Commit": "a" * 40, "Content-Length": len(body)}).items():
            handler.send_header(*header)
        handler.end_headers()
        if handler.command == "GET":
            handler.wfile.write(body)

    command = [sys.executable, "-X", "importtime", "-m", "labkit", "chat", "our/model", "--max-tokens", "2"]
    with serve(respond) as address:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        for is_cached in (False, True):
            requests.clear()
            done = subprocess.run(command, input=b"Hi\n", env=environment, capture_output=True, timeout=300)
            assert done.returncode == 0 and done.stdout.endswith(b"\n"), done.stderr[-500:]
            assert b" transformers" not in done.stderr and bool(requests) != is_cached


@pytest.mark.slow
def test_the_benchmark_compares_with_transformers(tmp_path):
    assert cli.main(["bench", "generation", "--out", str(tmp_path)]) == 0
    found = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["generation"]
    ratio = found["tokens_per_second"] / found["transformers_tokens_per_second"]
    assert found["times_transformers"] == pytest.approx(ratio) and "stand-in" in found["protocol"]
    assert found["perplexity"] == pytest.approx(found["float32_perplexity"], rel=0.02)
