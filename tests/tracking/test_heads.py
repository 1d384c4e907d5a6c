import oracle
import peft
import pytest
import tiny
import torch
import transformers
import trl
from oracle import judge_next_tokens as causal
from oracle import judge_targets

import hf_selection as hfs


def unshifted(share):
    return lambda outputs, batch, row: judge_targets(outputs.logits[row], batch["labels"][row], share)


def multi_label(outputs, batch, row):
    logits = outputs.logits[row]
    return judge_targets(torch.stack([torch.zeros_like(logits), logits], 1), batch["labels"][row].long())


def span(outputs, batch, row):
    logits = torch.stack([outputs.start_logits[row], outputs.end_logits[row]])
    labels = torch.stack([batch["start_positions"][row], batch["end_positions"][row]])
    return judge_targets(logits, labels.masked_fill(labels >= logits.shape[1], -100))


def same(ids, _):
    return ids


def masked(ids, rng):
    return [-100 if rng.random() < 0.6 else token for token in ids]  # some rows have no target at all


HEADS = {
    "multi-label": (
        lambda: tiny.model(num_labels=3),
        oracle.rows(lambda _, rng: rng.integers(2, size=3).astype(float)),
        multi_label,
    ),
    "multiple choice": (
        lambda: tiny.model("MultipleChoice"),
        oracle.rows(length=4).map(lambda row: {"input_ids": [row["input_ids"], row["input_ids"][::-1], [9] * 5]}),
        oracle.judge_class,
    ),
    "tokens": (
        lambda: tiny.model("TokenClassification"),
        oracle.rows(lambda ids, _: [-100] + [token % 2 for token in ids[1:]]),
        unshifted(1),
    ),
    "spans": (
        lambda: tiny.model("QuestionAnswering"),
        oracle.rows().map(
            lambda row: {"start_positions": row["labels"], "end_positions": [1, 2, 50][row["labels"]]},
            remove_columns="labels",
        ),
        span,
    ),
    "masked": (lambda: tiny.model("MaskedLM"), oracle.rows(masked), unshifted(0.5)),
    "seq2seq": (lambda: tiny.model("Seq2SeqLM", "bart"), oracle.rows(lambda ids, _: ids[1:4]), unshifted(0.5)),
    "llama": (lambda: tiny.model("CausalLM", "llama"), oracle.rows(same), causal),
    "gpt2": (lambda: tiny.model("CausalLM", "gpt2"), oracle.rows(same), causal),
    "causal, but not shifting": (lambda: tiny.model("CausalLM", "bart"), oracle.rows(same), unshifted(0.5)),
    "lora": (
        lambda: peft.get_peft_model(tiny.model("CausalLM", "llama"), peft.LoraConfig(task_type="CAUSAL_LM")),
        oracle.rows(same),
        causal,
    ),
    "prompt tuning": (
        lambda: peft.get_peft_model(
            tiny.model("CausalLM", "llama"), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        ),
        oracle.rows(same),
        causal,
    ),
}


@pytest.mark.parametrize("name", HEADS)
def test_each_head(tmp_path, name):
    model, rows, judge = HEADS[name]
    oracle.check(tmp_path, lambda: {"model": model(), "dataset": rows}, judge=judge, gradient_accumulation_steps=2)


def test_a_causal_model_whose_labels_the_trainer_takes_away(tmp_path):
    model, rows, judge = HEADS["llama"]
    oracle.check(tmp_path, lambda: {"model": model(), "dataset": rows}, judge=judge, label_smoothing_factor=0.1)


def test_a_tie_is_wrong(tmp_path):
    model, callback = tiny.model(num_labels=3), hfs.ForgettingCallback()
    torch.nn.init.zeros_(model.classifier.weight)
    oracle.trainer(tmp_path, model=model, callbacks=[callback], learning_rate=0.0).train()
    assert set(callback.add_columns(oracle.rows())["learned"]) == {False}


@pytest.mark.parametrize("padding_free", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_trl_and_flattened_batches_against_each_row_alone(tmp_path, fused, padding_free):
    model, rows, callback = (
        tiny.model("CausalLM", "llama", use_cache=False),
        oracle.rows(same),
        hfs.ForgettingCallback(),
    )
    looks = []
    for row, ids in enumerate(map(torch.tensor, rows["input_ids"])):
        looks.append((0, row, judge_targets(model(ids[None]).logits[0, :-1].detach(), ids[1:], 0.5)))
    if fused:
        pytest.importorskip("trl", "1.21", reason="older releases have no fused head")
        arguments = trl.SFTConfig(
            str(tmp_path),
            num_train_epochs=1,
            learning_rate=0,
            use_cpu=True,
            bf16=False,
            padding_free=padding_free,
            max_length=None,
        )
        trl.SFTTrainer(
            model, arguments, train_dataset=rows, processing_class=tiny.tokenizer(), callbacks=[callback]
        ).train()
        assert set(callback.add_columns(rows)["margin"]) == {None}
    else:
        collator = {"data_collator": transformers.DataCollatorWithFlattening()} if padding_free else None
        oracle.trainer(
            tmp_path,
            rows,
            model,
            [callback],
            transformers.Trainer,
            options=collator,
            num_train_epochs=1,
            learning_rate=0,
        ).train()
    oracle.assert_agrees(callback, looks, rows, skip=["margin"] * fused)


class Siamese(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.EmbeddingBag(tiny.SIZE, 4)

    def forward(self, input_ids, labels):
        similarity = torch.cosine_similarity(self.embedding(input_ids[:, :2]), self.embedding(input_ids[:, 2:]))
        return {"loss": ((similarity - labels) ** 2).mean(), "similarity": similarity}


@pytest.mark.parametrize("probabilities", [False, True])
def test_a_model_with_its_own_forward(tmp_path, probabilities):
    def gold(outputs, labels):
        return torch.where(labels == 1, outputs["similarity"], -outputs["similarity"]).sigmoid()

    def judge(outputs, batch, row):
        probability = gold(outputs, batch["labels"])[row]
        return judge_targets(torch.stack([probability, 1 - probability]).log()[None], torch.tensor([0]))

    rows = oracle.rows(lambda _, rng: int(rng.integers(2)))
    callback = hfs.ForgettingCallback(gold if probabilities else lambda outputs, labels: gold(outputs, labels) > 0.5)
    collator = {
        "data_collator": lambda examples: {k: v for k, v in oracle.collate(examples).items() if k != "attention_mask"}
    }
    (trainer := oracle.trainer(tmp_path, rows, Siamese(), [callback], judge=judge, options=collator)).train()
    oracle.assert_agrees(callback, trainer.looks, rows, skip=[] if probabilities else oracle.COLUMNS[3:])
    assert (None in callback.add_columns(rows)["confidence"]) != probabilities
    assert len(hfs.prune(callback.add_columns(rows), 0.5, label="labels")) == 18
    with pytest.raises(ValueError, match="no logits"):
        oracle.trainer(tmp_path, rows, Siamese(), [hfs.ForgettingCallback()], options=collator).train()


def calling(call):
    class Custom(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            return call(model, inputs)

    return Custom


def reverse(inputs):
    return {name: value.flip(0) for name, value in inputs.items()}


@pytest.mark.parametrize(
    "call",
    [
        lambda model, inputs: model(**inputs, return_dict=False)[0],
        lambda model, inputs: torch.nn.functional.cross_entropy(
            model(inputs["input_ids"], inputs["attention_mask"]).logits, inputs["labels"]
        ),
        lambda model, inputs: model(**inputs).loss + model(**reverse(inputs)).loss,
        lambda model, inputs: model(**{name: value.clone() for name, value in inputs.items()}).loss,
    ],
    ids=["tuple", "positional", "twice", "copied"],
)
def test_other_ways_to_call_the_model(tmp_path, call):
    callback = hfs.ForgettingCallback()
    (usual := oracle.trainer(tmp_path, max_steps=1, per_device_train_batch_size=20)).train()
    oracle.trainer(
        tmp_path, callbacks=[callback], kind=calling(call), max_steps=1, per_device_train_batch_size=20
    ).train()
    oracle.assert_agrees(callback, usual.looks)


class Unprepared(transformers.Trainer):
    def get_train_dataloader(self):
        return torch.utils.data.DataLoader(self.train_dataset, 4, collate_fn=oracle.collate)


REFUSALS = {
    "not reordered": lambda: {"kind": calling(lambda model, inputs: model(**reverse(inputs)).loss)},
    r"not `model\.forward": lambda: {"kind": calling(lambda model, inputs: model.forward(**inputs).loss)},
    "collator reorders": lambda: {"options": {"data_collator": lambda examples: oracle.collate(examples[::-1])}},
    "4 rows gave 2": lambda: {"options": {"data_collator": lambda examples: oracle.collate(examples[:2])}},
    "regression": lambda: {"model": tiny.model(num_labels=1), "dataset": oracle.rows(lambda _, rng: rng.random())},
    r"accelerator\.prepare": lambda: {"kind": Unprepared},
    "Packing": lambda: {"dataset": oracle.rows().add_column("seq_lengths", [[1]] * 37), "remove_unused_columns": False},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_it_stops_before_the_first_update_where_it_cannot_know(tmp_path, message):
    trainer = oracle.trainer(tmp_path, callbacks=[hfs.ForgettingCallback()], **REFUSALS[message]())
    before = oracle.weights(trainer)
    with pytest.raises(ValueError, match=message):
        trainer.train()
    assert oracle.weights(trainer) == before


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("parallelism_config", type("Parallelism", (), {"cp_enabled": True}), "context and sequence"),
    ],
)
def test_set_ups_that_are_refused(tmp_path, name, value, message):
    trainer = oracle.trainer(tmp_path)
    setattr(trainer.args, name, value)
    with pytest.raises(ValueError, match=message):
        hfs.ForgettingCallback().on_train_begin(
            trainer.args, trainer.state, None, model=trainer.model, train_dataloader=None
        )


def test_a_model_that_was_loaded_for_tensor_parallelism_is_refused(tmp_path):
    trainer = oracle.trainer(tmp_path, callbacks=[hfs.ForgettingCallback()])
    trainer.model.config.distributed_config = transformers.distributed.DistributedConfig(tp_size=2)
    with pytest.raises(hfs.TrackingError, match="Use data parallelism"):
        trainer.pop_callback(hfs.ForgettingCallback).on_train_begin(
            trainer.args, trainer.state, None, model=trainer.model, train_dataloader=None
        )


def test_a_fused_loss_without_logits_gets_advice_that_helps(tmp_path):
    model = tiny.model("CausalLM", "llama")
    model.register_forward_hook(lambda _, __, outputs: type(outputs)(loss=outputs.loss))
    trainer = oracle.trainer(tmp_path, oracle.rows(same), model, [hfs.ForgettingCallback()], transformers.Trainer)
    with pytest.raises(hfs.TrackingError, match=r"fused_linear_cross_entropy.*UNSLOTH_RETURN_LOGITS"):
        trainer.train()


def test_a_run_that_gave_nan_has_no_columns(tmp_path):
    model, callback = tiny.model(num_labels=3), hfs.ForgettingCallback()
    torch.nn.init.constant_(model.classifier.weight, torch.nan)
    oracle.trainer(tmp_path, model=model, callbacks=[callback]).train()
    with pytest.raises(ValueError, match="gave NaN"):
        callback.add_columns(oracle.rows())
