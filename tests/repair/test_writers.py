import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tiny
import torch
import trainers
from datasets import Dataset, load_dataset

import hf_selection as hfs
from hf_selection.data import recipe

CALL = {
    "role": "assistant",
    "tool_calls": [{"type": "function", "function": {"name": "look", "arguments": {"q": "cats"}}}],
}
PROMPTS = tiny.exchanges(6)["prompt"][:]
SHAPES = {
    "messages": lambda ask, answer: {
        "messages": [{"role": "user", "content": ask}, {"role": "assistant", "content": answer}]
    },
    "conversations": lambda ask, answer: {
        "conversations": [{"from": "human", "value": ask}, {"from": "gpt", "value": answer}]
    },
    "tools and parts": lambda ask, answer: {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": ask}]},
            CALL,
            {"role": "tool", "content": "found"},
            {"role": "assistant", "content": answer},
        ]
    },
    "prompt": lambda ask, answer: {
        "prompt": [{"role": "user", "content": ask}],
        "completion": [{"role": "assistant", "content": answer}],
    },
}


@pytest.fixture
def server():
    """A stand-in for the chat API. `server.reply` gives the status and the text for a prompt and its attempt."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            content = body["messages"][0]["content"]
            stand_in.asked.append(content)
            stand_in.keys.add(self.headers["Authorization"])
            status, text = stand_in.reply(content, stand_in.asked.count(content))
            choice = {
                "message": {"role": "assistant", "content": text},
                "finish_reason": "length" if text == "cut" else "stop",
            }
            data = json.dumps({"choices": [choice]} if status == 200 else {"error": {"message": text}}).encode()
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(data),
                "Retry-After-Ms": 10,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):  # a client that timed out has gone
            pass

    with Server(("127.0.0.1", 0), Handler) as stand_in:
        stand_in.asked, stand_in.keys, stand_in.url = [], set(), f"http://127.0.0.1:{stand_in.server_port}/v1"
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        yield stand_in
        stand_in.shutdown()


@pytest.mark.parametrize("shape", SHAPES)
def test_chats_come_out_as_they_came_with_a_new_answer(shape, server, tmp_path, command, monkeypatch):
    monkeypatch.setenv("HF_SELECTION_API_KEY", "secret-key")
    server.reply = lambda content, _: (200, "dogs\n\nbark")
    rows = [SHAPES[shape]("why do cats sleep", "cats sleep"), SHAPES[shape]("why do dogs bark", "no idea")]
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    columns = (
        ["--source", "prompt", "--target", "completion"] if shape == "prompt" else ["--source", next(iter(rows[0]))]
    )
    out = tmp_path / "out"
    command(
        "curate",
        tmp_path / "chats.jsonl",
        "--out",
        out,
        *columns,
        "--threshold",
        0.8,
        "--regenerate",
        "big",
        "--server",
        server.url,
    )
    result = load_dataset(str(out))["train"]
    assert list(result.select_columns(list(rows[0]))) == [rows[0], SHAPES[shape]("why do dogs bark", "dogs\n\nbark")]
    assert (server.asked, server.keys) == (["why do dogs bark"], {"Bearer secret-key"})
    assert "idea" in (out / "report.html").read_text()
    for name in ("README.md", "recipe.json", "report.html"):
        assert "secret-key" not in (out / name).read_text() and server.url not in (out / name).read_text()


def test_64_requests_are_in_flight(server):
    together = threading.Barrier(64, timeout=60)
    server.reply = lambda content, _: (200, content) if together.wait() >= 0 else None
    prompts = [f"p{number}" for number in range(128)]
    assert hfs.ServerWriter(server.url, "m", retries=0)(prompts) == prompts


def test_limits_timeouts_and_empty_replies(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for another server")

    def reply(content, attempt):
        if content == "slow" and attempt == 1:
            time.sleep(3)
        failures = {"busy": (429, "slow down"), "broken": (503, "later")} if attempt < 3 else {}
        return (failures | {"empty": (200, None), "long": (400, "maximum context length")}).get(content, (200, content))

    server.reply = reply
    written = hfs.ServerWriter(server.url, "m", timeout=2)(["busy", "broken", "slow", "empty", "long", "cut"])
    assert written == ["busy", "broken", "slow", "", "", ""]
    assert server.keys == {"Bearer none"}


def test_a_job_goes_on_with_the_replies_that_it_had(server):
    write = hfs.ServerWriter(server.url, "m", concurrency=1)
    server.reply = lambda content, attempt: (401, "bad key") if (content, attempt) == ("b", 1) else (200, content)
    with pytest.raises(OSError, match="bad key"):
        write(["a", "b"])
    assert write(["a", "b"]) == ["a", "b"]
    assert server.asked == ["a", "b", "b"]


def test_a_function_writes_but_a_copied_sentence_does_not_count():
    rows = Dataset.from_dict({"abstract": ["Cats sleep all day. Dogs bark at night."] * 2, "title": ["x", "y"]})
    prompts = []
    result = hfs.augment_with_generated(
        rows, lambda given: prompts.extend(given) or ["Dogs bark at night", "Cats at night"]
    )
    assert result["title"][:] == ["x", "Cats at night"]
    assert prompts[0].startswith("Write a title") and prompts[0].endswith(rows[0]["abstract"])
    with pytest.raises(ValueError, match="as many texts"):
        hfs.augment_with_generated(rows, lambda given: "Cats")


def test_a_contradicted_target_does_not_count(tmp_path):
    rows = Dataset.from_dict({"abstract": ["w1 w2 w3"], "title": [""]})
    generated = []
    for bias in ([0.0, 9.0, 0.0], [0.0, 0.0, 9.0]):
        model = tiny.model(id2label=dict(enumerate(["entailment", "neutral", "contradiction"])))
        model.classifier.bias.data = torch.tensor(bias)
        model.save_pretrained(tmp_path)
        tiny.tokenizer().save_pretrained(tmp_path)
        scorer = hfs.Entailment(model=str(tmp_path))
        generated += hfs.augment_with_generated(rows, lambda _: ["w2"], by=scorer, threshold=0)["generated"][:]
    assert generated == [True, False]


def test_a_chat_model_answers_by_its_template_and_says_what_was_cut(caplog):
    model, tokenizer = trainers.llama(), tiny.chat_tokenizer()
    rows = tiny.chats(3)
    options = {"source": "messages", "threshold": 1, "on_unsupported": "replace", "candidates": 1, "num_beams": 1}
    result = hfs.augment_with_generated(rows, model, tokenizer, max_new_tokens=12, **options)
    for before, after in zip(rows["messages"], result["messages"]):
        prompt = tokenizer.apply_chat_template(before[:1], add_generation_prompt=True, return_tensors="pt")["input_ids"]
        answer = tokenizer.decode(
            model.generate(prompt, max_new_tokens=12)[0, prompt.shape[1] :], skip_special_tokens=True
        )
        assert after == [before[0], {"role": "assistant", "content": answer.strip()}]
    cut = hfs.augment_with_generated(rows, model, tokenizer, max_length=6, max_new_tokens=2, **options)
    assert recipe.steps_of(cut)[-1].cut == 3
    assert "3 sources were cut" in caplog.text


def test_new_abstracts_get_titles_in_one_line():
    new = tiny.pairs(3).remove_columns("title")
    titled = hfs.augment_with_generated(
        new, tiny.model("Seq2SeqLM", "bart"), tiny.tokenizer(), on_unsupported="replace"
    )
    assert all(titled["title"]) and all(titled["generated"])


def test_against_transformers_serve(tmp_path, address):
    model = trainers.llama()
    model.lm_head.weight.data[2] *= -4  # so that it ends some answers
    model.save_pretrained(tmp_path)
    tiny.chat_tokenizer().save_pretrained(tmp_path)
    *_, port = address()
    words = [Path(sys.executable).with_name("transformers"), "serve", tmp_path, "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen(list(map(str, words)), env=os.environ | {"HF_HUB_OFFLINE": "1"}) as served:
        try:
            write = hfs.ServerWriter(
                f"http://127.0.0.1:{port}/v1", str(tmp_path), retries=20, temperature=0, max_tokens=100
            )
            written = write(PROMPTS)
        finally:
            served.kill()
    tokenizer = tiny.chat_tokenizer()
    expected = []
    for prompt in PROMPTS:
        ids = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )["input_ids"]
        answer = model.generate(ids, max_new_tokens=100)[0, ids.shape[1] :]
        expected.append(tokenizer.decode(answer, skip_special_tokens=True) if len(answer) < 100 else "")
    assert [text.strip() for text in written] == expected
    assert any(expected)


def test_curate_trains_a_chat_model_by_its_template(tmp_path):
    trainers.llama().save_pretrained(tmp_path)
    tiny.chat_tokenizer().save_pretrained(tmp_path)
    rows = tiny.chats()
    result = hfs.curate(rows, source="messages", threshold=0.01, regenerate=tmp_path, epochs=1, on_unsupported="keep")
    assert [chat[0] for chat in result.data["messages"]] == [chat[0] for chat in rows["messages"]]
    assert recipe.steps_of(result.data)[-1].settings.chat
    batch = hfs.MaskingCollator(result.tokenizer, result.model, source="messages.prompt", target="messages.answer")(
        [rows[0]]
    )
    assert batch["input_ids"][0].tolist() == result.tokenizer.apply_chat_template(rows[0]["messages"])["input_ids"]
