"""Our beam search against that of transformers."""

import numpy as np
import pytest
import tiny
import torch

from hf_selection.data.rows import Rows
from hf_selection.models import search
from hf_selection.models.beams import FOLDABLE
from hf_selection.models.generation import Generator


def apt_to_end(kind):
    """A model whose texts end after few tokens or many."""
    model = tiny.model("Seq2SeqLM", kind).eval()

    def favour_the_end(module, inputs, logits):
        logits[..., 2] += 1.5 * logits.std(-1)

    model.lm_head.register_forward_hook(favour_the_end)
    return model


def ours_and_stock(model, options, batch_sizes=None):
    rows, tokenizer = tiny.pairs(9), tiny.tokenizer()
    targets = Rows.of(rows, ["title"])
    generator = Generator(model, tokenizer, targets, max_length=64, prompt="{source}", candidates=2, options=options)
    if batch_sizes is not None:
        generator.model.lm_head.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    ours = generator(Rows.of(rows, ["abstract"]))["candidates"].to_pylist()
    inputs = tokenizer(rows["abstract"][:], padding=True, return_tensors="pt")
    with torch.inference_mode():
        stock = model.generate(**inputs, num_return_sequences=2, **options)
    return np.ravel(ours).tolist(), [text.strip() for text in tokenizer.batch_decode(stock, skip_special_tokens=True)]


@pytest.mark.parametrize("kind", sorted(FOLDABLE))
def test_any_settings_give_the_stock_texts(kind):
    model, rng = apt_to_end(kind), np.random.default_rng(len(kind))
    choices = {
        "num_beams": [2, 3, 5],
        "max_new_tokens": [1, 6, 14, 14],
        "early_stopping": [True, False, "never"],
        "length_penalty": [1.0, 2.0, 0.0, -0.5],
        "no_repeat_ngram_size": [0, 2],
        "repetition_penalty": [1.0, 1.4],
        "min_length": [0, 2],
        "eos_token_id": [2, [2, 7]],
        "forced_bos_token_id": [None, 0],
    }
    for _ in range(6):
        options = {name: values[rng.integers(len(values))] for name, values in choices.items()}
        options["max_new_tokens"] += 2 * (options["forced_bos_token_id"] is not None)
        ours, stock = ours_and_stock(model, options)
        assert ours == stock, options


def test_finished_rows_leave_the_batch(monkeypatch):
    monkeypatch.setattr(search, "token_budget", lambda device: 400)  # two rows a pass of the encoder
    sizes = []
    ours, stock = ours_and_stock(apt_to_end("bart"), {"num_beams": 3, "max_new_tokens": 30}, sizes)
    assert ours == stock
    assert sizes[0] == 27 > sizes[-1]


@pytest.mark.parametrize(
    "option", [{"encoder_no_repeat_ngram_size": 1}, {"prefix_allowed_tokens_fn": lambda row, ids: [2, 8, 9, 10]}]
)
def test_settings_that_know_each_row_go_to_the_stock_search(monkeypatch, option):
    monkeypatch.delattr(search, "generate")
    ours, stock = ours_and_stock(apt_to_end("bart"), {"num_beams": 3, "max_new_tokens": 8} | option)
    assert ours == stock
