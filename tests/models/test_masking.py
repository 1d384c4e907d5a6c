import pytest
import tiny
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

import hf_selection as hfs

ROWS = [{"abstract": "w1 w2 w3", "title": "w1 w9 w3 ."}, {"abstract": "w4", "title": "w8"}]


def ids(text):
    return [-100 if word == "_" else tiny.VOCABULARY[word] for word in text.split()]


@pytest.mark.parametrize("kind", ["bart", "t5", "m2m_100"])
def test_the_decoder_reads_the_words_that_take_no_loss(kind):
    model = tiny.model("Seq2SeqLM", kind)
    batch = hfs.MaskingCollator(tiny.tokenizer(), model)(ROWS)
    assert batch["labels"].tolist() == [ids("w1 _ w3 . </s>"), ids("_ </s> _ _ _")]
    assert batch["decoder_input_ids"][0].tolist() == [model.config.decoder_start_token_id, *ids("w1 w9 w3 .")]
    assert model(**batch).loss.isfinite()


def test_a_decoder_only_model():
    batch = hfs.MaskingCollator(tiny.tokenizer(), tiny.model("CausalLM", "llama"))(ROWS[:1])
    assert batch["input_ids"].tolist() == [ids("w1 w2 w3 Title : w1 w9 w3 . </s>")]
    assert batch["labels"].tolist() == [ids("_ _ _ _ _ w1 _ w3 . </s>")]


@pytest.mark.parametrize(
    ("source", "target", "learned"),
    [
        ("We prune networks", "Pruning big networks", "Pruning ___ networks"),
        ("обучение сетей", "Сети и обучения", "Сети _ обучения"),
        ("数据选择", "数据清洗", "数据__"),
        ("ฉันกินข้าว", "ฉันกินปลา", "ฉันกิน___"),
    ],
    ids=["English", "Russian", "Chinese", "Thai"],
)
def test_whole_words_are_masked_in_every_script(source, target, learned):
    letters = ["<unk>", "<pad>", *sorted(set(source + target))]
    backend = Tokenizer(models.WordLevel({letter: number for number, letter in enumerate(letters)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    labels = hfs.MaskingCollator(tokenizer, tiny.model("Seq2SeqLM", "bart"))([{"abstract": source, "title": target}])[
        "labels"
    ]
    assert "".join("_" if label < 0 else letters[label] for label in labels[0]) == learned


def test_rows_that_the_trainer_emptied_are_explained():
    with pytest.raises(ValueError, match="remove_unused_columns=False"):
        hfs.MaskingCollator(tiny.tokenizer(), tiny.model("Seq2SeqLM", "bart"))([{}])


def test_curate_trains_with_it_and_compare_judges_that(models, tmp_path, command):
    tiny.pairs(30).to_json(tmp_path / "rows.jsonl")
    printed = command(
        "curate", tmp_path / "rows.jsonl", "--out", tmp_path / "out", "--mask", models["bart"], "--epochs", 1
    )
    assert "Nothing was removed" in printed and (tmp_path / "out/model/model.safetensors").exists()
    assert "selected: " in command(
        "compare", tmp_path / "out", "--model", models["bart"], "--seeds", 1, "--candidates", 5
    )
    result = hfs.curate(tiny.pairs(30), mask=models["bart"], threshold=0.5, epochs=1)
    assert result.removed["row_id"][:] == list(range(0, 30, 3))
