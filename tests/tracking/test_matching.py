"""Each tracked value lands on its own row, or `add_columns` refuses."""

import numpy as np
import PIL.Image
import pytest
import tiny
import torch
import transformers
import trl
from datasets import Dataset, DatasetDict, concatenate_datasets
from hypothesis import given, settings
from hypothesis import strategies as st
from reshaping import SEQUENCES, reshaped

import hf_selection as hfs

TOKENIZER = tiny.tokenizer()
TEMPLATE = "{% for turn in messages %}{{ turn.role }} : {{ turn.content }} </s> {% endfor %}"


def raw_rows(count=60):
    rows = tiny.labelled(count).rename_column("label", "intent")
    return rows.add_column("answer", tiny.labelled(count, seed=1)["text"][:]).add_column("uid", list(range(count)))


def train(folder, rows, model=None, **options):
    """Without learning, so that a row's loss is the model's on that row alone."""
    callback = hfs.ForgettingCallback()
    model = model or tiny.model(hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    settings = {"learning_rate": 0, "num_train_epochs": 1, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, **settings | options.pop("arguments", {}))
    options = options or {"processing_class": TOKENIZER}
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[callback], **options).train()
    return callback, model


def own_losses(model, rows):
    def loss(row):
        inputs = {name: torch.tensor([row[name]]) for name in ("input_ids", "attention_mask", "labels") if name in row}
        return model(**inputs).loss.item()

    return pytest.approx([loss(row) for row in rows], abs=1e-4)


def tokenized(raw, encode):
    def row(example):
        return {**encode(example), "labels": int(example["intent"] == "dog")}

    return raw.map(row, remove_columns=raw.column_names)


WAYS = {
    "cut": lambda row: TOKENIZER(row["text"], truncation=True, max_length=6),
    "padded": lambda row: TOKENIZER(row["text"], truncation=True, max_length=8, padding="max_length"),
    "pair": lambda row: TOKENIZER(row["answer"], row["text"], truncation=True, max_length=12),
    "prefix": lambda row: TOKENIZER("summarize: " + row["text"], truncation=True, max_length=9),
}


@pytest.mark.parametrize("way", WAYS)
def test_raw_rows_are_known_by_their_text(tmp_path, way):
    raw = raw_rows()
    rows = tokenized(raw, WAYS[way])
    callback, model = train(tmp_path, rows.shuffle(seed=0))
    assert callback.add_columns(raw)["loss"][:] == own_losses(model, rows)
    loaded = hfs.ForgettingCallback.load(tmp_path)
    assert loaded.add_columns(raw.shuffle(seed=1).take(9))["loss"][:] == own_losses(model, rows.shuffle(seed=1).take(9))


def test_the_collators_tokenizer_serves_too_and_dropped_rows_get_nulls(tmp_path):
    raw = raw_rows()
    rows = tokenized(raw, WAYS["cut"])
    collator = transformers.DataCollatorWithPadding(TOKENIZER)
    callback, model = train(tmp_path, rows.skip(10).shuffle(seed=0), data_collator=collator)
    tracked = callback.add_columns(DatasetDict(train=raw, test=raw))
    assert tracked["train"]["loss"][10:] == own_losses(model, rows.skip(10))
    assert (tracked["train"]["loss"][:10], tracked["train"]["times_seen"][:10]) == ([None] * 10, [0] * 10)
    assert set(tracked["test"]["loss"]) == {None}


def test_any_template_works_in_the_same_order_and_is_refused_in_another(tmp_path):
    raw = raw_rows()
    rows = tokenized(raw, lambda row: TOKENIZER(f"Title : {row['text']} . a {row['answer']} 1"))
    callback, model = train(tmp_path, rows)
    assert callback.add_columns(raw)["loss"][:] == own_losses(model, rows)
    for other in (raw.shuffle(seed=0), raw.select([1, 0, *range(2, 60)]), raw.take(59), raw.select_columns("intent")):
        with pytest.raises(ValueError, match=r"no telling which.*trainer\.train_dataset"):
            callback.add_columns(other)


def test_a_column_that_the_trainer_drops_proves_any_template(tmp_path):
    raw = raw_rows()
    rows = raw.map(lambda row: {**TOKENIZER(row["text"][::-1]), "labels": row["uid"] % 2})
    callback, model = train(
        tmp_path, rows.shuffle(seed=0), data_collator=transformers.DataCollatorWithPadding(TOKENIZER)
    )
    for columns in (["text"], ["uid"]):
        assert callback.add_columns(raw.select_columns(columns))["loss"][:] == own_losses(model, rows)
    with pytest.raises(ValueError, match="no telling"):  # other rows, which are numbered from 0 too
        callback.add_columns(tiny.labelled(60, seed=5).add_column("uid", list(range(60))))


def test_copies_with_other_labels_are_told_apart_by_the_names_of_their_classes(tmp_path):
    raw = raw_rows().remove_columns("uid")
    flipped = raw.take(10).map(lambda row: {"intent": "cat" if row["intent"] == "dog" else "dog"})
    raw = concatenate_datasets([raw, flipped])
    rows = tokenized(raw, WAYS["cut"])
    callback, model = train(tmp_path, rows.shuffle(seed=0))
    assert callback.add_columns(raw)["loss"][:] == own_losses(model, rows)
    with pytest.raises(ValueError, match="no telling"):
        callback.add_columns(raw.remove_columns("intent"))


@pytest.mark.parametrize("max_length", [5, 64])
@pytest.mark.parametrize("layout", ["text", "completion", "chat"])
def test_trl_shuffles_cuts_and_drops(tmp_path, layout, max_length):
    def laid_out(row):
        turns = [{"role": "w1", "content": row["text"]}, {"role": "w2", "content": row["answer"]}]
        pair = {"prompt": row["text"][:11] + " ", "completion": row["answer"]}
        return {"text": {"text": row["text"]}, "completion": pair, "chat": {"messages": turns}}[layout]

    raw = raw_rows().map(laid_out, remove_columns=raw_rows().column_names)
    tokenizer, model, callback = tiny.tokenizer(), tiny.model("CausalLM", "llama"), hfs.ForgettingCallback()
    tokenizer.chat_template = TEMPLATE
    settings = {"learning_rate": 0, "num_train_epochs": 1, "use_cpu": True, "bf16": False, "max_length": max_length}

    def trainer(rows, **options):
        arguments = trl.SFTConfig(str(tmp_path), **settings, shuffle_dataset=bool(options))
        return trl.SFTTrainer(
            tiny.model("CausalLM", "llama"), arguments, train_dataset=rows, processing_class=tokenizer, **options
        )

    trainer(raw, callbacks=[callback]).train()
    prepared = trainer(raw.add_column("place", list(range(60)))).train_dataset
    losses = callback.add_columns(raw)["loss"][:]
    assert [losses[place] for place in prepared["place"]] == own_losses(model, prepared)
    assert losses.count(None) == 60 - len(prepared)


def test_images_under_a_transform(tmp_path):
    images = [PIL.Image.new("L", (2, 2), shade) for shade in range(20)]
    raw = Dataset.from_dict({"image": images, "label": [0, 1] * 10})

    def transform(batch):
        return {"input_ids": [[5 + image.getpixel((0, 0))] for image in batch["image"]], "labels": batch["label"]}

    rows = raw.with_transform(transform)
    callback, model = train(
        tmp_path, rows.shuffle(seed=0), processing_class=TOKENIZER, arguments={"remove_unused_columns": False}
    )
    assert callback.add_columns(raw)["loss"][:] == own_losses(model, rows)
    assert list(callback.add_columns(rows)[0]) == ["input_ids", "labels"]
    with pytest.raises(ValueError, match="no telling"):
        callback.add_columns(raw.remove_columns("image"))


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="Nothing was tracked"):
        hfs.ForgettingCallback().add_columns(raw_rows())
    callback, _ = train(tmp_path, tokenized(raw_rows(), WAYS["cut"]))
    with pytest.raises(ValueError, match="already has a column 'loss'"):
        callback.add_columns(raw_rows().add_column("loss", [0] * 60))
    with pytest.raises(ValueError, match="59 rows"):
        callback.add_columns(raw_rows(59), check_order=False)


@given(SEQUENCES, SEQUENCES, st.sampled_from(["input_ids", "text"]), st.booleans(), st.booleans())
@settings(max_examples=150)
def test_after_any_reshaping_a_value_is_on_its_own_row_or_the_call_refuses(before, after, column, has_ids, has_copies):
    raw = raw_rows(24)
    if has_copies:
        raw = raw.map(lambda row: {"text": raw[row["uid"] % 7]["text"]})
    raw = raw.map(lambda row: {**TOKENIZER(row["text"]), "labels": row["uid"] % 2})
    trained, given = reshaped(raw, before), reshaped(raw, after)
    ids = ["uid"] * has_ids
    tracker = hfs.Tracker(
        trained.select_columns(["input_ids", "labels", *ids]), lambda answers, _: answers, tokenizer=TOKENIZER
    )
    tracker.update(range(len(trained)), np.array(trained["uid"][:]) / 100, None)
    try:
        tracked = tracker.add_columns(given.select_columns([column, "labels", *ids]))
    except ValueError:
        ours, theirs = set(trained["uid"]), set(given["uid"])
        assert not (ours <= theirs or theirs <= ours)
        return

    def identity(uid):  # rows that are alike in all that they hold are the same row
        return uid if has_ids or not has_copies else uid % 14

    seen = set(map(identity, trained["uid"]))
    found = [None if value is None else identity(round(100 * value)) for value in tracked["confidence"]]
    assert found == [identity(uid) if identity(uid) in seen else None for uid in given["uid"]]
