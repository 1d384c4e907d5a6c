import re

import pytest
import tiny
from datasets import Dataset, DatasetDict, load_dataset
from transformers import AutoModelForSeq2SeqLM

import hf_selection as hfs


def test_curate_gives_what_it_was_given(tmp_path):
    rows = tiny.pairs(6).add_item({"abstract": None, "title": "w1"})
    rows.to_json(tmp_path / "rows.jsonl")
    alone = hfs.curate(rows.with_format("numpy"))
    assert isinstance(alone, hfs.Result) and isinstance(alone.data, Dataset)
    assert (alone.data.format["type"], alone.model, alone.findings) == ("numpy", None, [])
    assert alone.removed.to_dict()["reason"] == ["rouge_recall under 0.8"] * 2 + ["no abstract"]
    assert re.search(r"kept +4", str(alone))
    for data in (DatasetDict(train=rows, test=rows), tmp_path / "rows.jsonl", str(tmp_path / "rows.jsonl")):
        assert hfs.curate(data).data["train"].to_dict() == alone.data.to_dict()
    assert len(hfs.curate(DatasetDict(train=rows, test=rows)).data["test"]) == 7


def test_a_saved_result_has_its_model_and_code_that_reproduces_it(tmp_path, models, command):
    rows = tiny.pairs(12)
    result = hfs.curate(rows, regenerate=models["bart"], epochs=1, on_unsupported="replace")
    assert (len(result.data), sum(result.data["generated"]), len(result.removed)) == (12, 4, 0)
    result.save(tmp_path / "out")
    assert load_dataset(str(tmp_path / "out"), split="train").to_dict() == result.data.to_dict()
    saved = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "out/model")
    assert saved.lm_head.weight.equal(result.model.lm_head.weight)
    code = re.search(r"```python\n(.*?)```", (tmp_path / "out/README.md").read_text(), re.DOTALL)[1]
    exec(code.replace("'bart'", repr(models["bart"])), scope := {"dataset": rows})
    assert scope["result"].data.to_dict() == result.data.to_dict()
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and "hf_selection" in path.parts] == []


def test_curate_takes_a_scorer_of_the_users_own():
    class Shared:
        source, target = "abstract", "title"

        def __call__(self, batch):
            return {"shared": [target.split()[0] in source.split() for source, target in zip(*batch.values())]}

    assert hfs.curate(tiny.pairs(6), scorer=Shared(), threshold=1).removed["reason"][:] == ["shared under 1"] * 2


def test_the_automatic_threshold_is_a_finding():
    _, finding = hfs.curate(tiny.pairs(60), threshold="auto").findings
    assert finding.kind == "mismatched" and finding.count >= 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 2}, "need a model in `regenerate=`"),
        ({"regenerate": "any", "epochs": 0}, "above 0"),
        ({"scorer": "bleu"}, "must be one of"),
        ({"source": "text"}, "Name the right one with `source=`"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hfs.curate(tiny.pairs(3), **options)


def test_track_and_prune_are_the_command(tmp_path, models, command):
    rows = tiny.labelled(40).map(
        lambda row, place: {"label": row["label"].upper()} if place < 9 else {}, with_indices=True
    )
    rows.to_json(tmp_path / "rows.jsonl")
    tracked = hfs.track(rows.shuffle(seed=0).add_item({"text": "w1", "label": None}), model=models["bert"], epochs=2)
    assert tracked["times_seen"][:] == [2] * 40 + [0]
    assert tracked.column_names[:3] == ["text", "label", "times_seen"]
    tracked = hfs.track(tmp_path / "rows.jsonl", model=models["bert"], epochs=2)
    command("prune", tmp_path / "rows.jsonl", "--out", tmp_path / "out", "--model", models["bert"], "--epochs", 2)
    kept = hfs.prune(tracked, 0.5, label="label")["train"]
    assert kept.to_dict() == load_dataset(str(tmp_path / "out"), split="train").to_dict()
