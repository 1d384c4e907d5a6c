import io
import json

import numpy as np
import pytest
import tiny
from datasets import Dataset, DatasetDict, Image, concatenate_datasets, load_dataset
from PIL import Image as Picture

import hf_selection as hfs

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def counts(result):
    return {finding.kind: finding.count for finding in result.findings}


def flawed():
    rows = tiny.mislabelled().remove_columns("truth")
    extra = Dataset.from_list([rows[1], {"text": "", "label": "cat"}, rows[2] | {"label": "dog"}])
    return DatasetDict(
        train=concatenate_datasets([rows, extra]), test=concatenate_datasets([rows.select([3]), tiny.labelled(20, 1)])
    )


@pytest.mark.parametrize(
    ("row", "layout"),
    [
        ({"Text": "a", "Label": "x", "id": 1}, "labelled rows (Text, Label)"),
        ({"review": "a", "sentiment": 1}, "labelled rows (review, sentiment)"),
        ({"question": "a", "answer": "b", "label": 0}, "labelled rows (question, answer, label)"),
        ({"tokens": ["a"], "ner_tags": ["O"], "text": "a"}, "tagged words (tokens, ner_tags)"),
        ({"abstract": "a", "title": "b"}, "pairs (abstract, title)"),
        ({"translation": {"de": "a", "en": "b"}}, "pairs (translation.de, translation.en)"),
        ({"messages": CHAT}, "chats (messages)"),
        ({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}, "chats (conversations)"),
        ({"instruction": "a", "input": "", "output": "b"}, "chats (instruction+input, output)"),
        ({"prompt": CHAT[:1], "completion": CHAT[1:]}, "chats (prompt, completion)"),
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "preferences (prompt, chosen, rejected)"),
        ({"chosen": CHAT, "rejected": CHAT[:1]}, "preferences (chosen, rejected)"),
        ({"text": "a"}, "texts (text)"),
    ],
    ids=range(13),
)
def test_it_says_what_it_took_the_columns_for(row, layout, tmp_path, command):
    (tmp_path / "rows.jsonl").write_text(json.dumps(row) + "\n")
    assert f"for {layout}." in command("audit", tmp_path / "rows.jsonl", "--out", tmp_path / "out")
    assert row.items() <= load_dataset(str(tmp_path / "out"))["train"][0].items()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,topic,sentiment\na,b,c\n", "could be labelled rows (text, sentiment), or labelled rows (text, topic)"),
        ("x,y\na,b\n", "The columns are: 'x', 'y'"),
        ("x,label\na,b\n", "with --text and --label"),
    ],
)
def test_it_asks_where_the_columns_do_not_tell(content, message, tmp_path, command):
    (tmp_path / "rows.csv").write_text(content)
    assert message in command("audit", tmp_path / "rows.csv", "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


def test_it_finds_everything_and_changes_no_row(models):
    data = flawed()
    heard = []
    result = hfs.audit(data, model=models["bert"], on_finding=heard.append)
    assert heard == result.findings
    assert counts(result) == {"layout": 203, "empty": 1, "copies": 1, "leaks": 1, "conflicts": 2, "suspect_labels": 21}
    assert result.data["train"].select_columns(["text", "label"]).to_list() == data["train"].to_list()
    assert len(result.removed) == 0


def test_fix_then_compare(models, tmp_path, command):
    flawed().save_to_disk(tmp_path / "data")
    command("audit", tmp_path / "data", "--out", tmp_path / "plain", "--model", models["bert"])
    assert (
        "Rows of the split test that have a copy or a near copy in train: 1."
        in (tmp_path / "plain/README.md").read_text()
    )
    assert "nothing to compare" in command("compare", tmp_path / "plain", fails=True)

    printed = command("audit", tmp_path / "data", "--out", tmp_path / "out", "--model", models["bert"], "--fix")
    kept = load_dataset(str(tmp_path / "out"))["train"]
    removed = load_dataset(str(tmp_path / "out"), "removed")["train"]
    reasons = {3: "a copy of an evaluation row", 200: "a copy of an earlier row", 201: "no text"}
    assert dict(zip(removed["row_id"], removed["reason"])) == reasons
    changed = kept.filter(lambda row: row["relabelled"] and row["row_id"] < 200)
    assert len(changed) > 10
    assert changed["label"][:] == tiny.mislabelled().select(changed["row_id"])["truth"][:]
    assert f"Rows relabelled: {sum(kept['relabelled'])}." in printed
    card = (tmp_path / "out/README.md").read_text()
    assert f"A model changed {sum(kept['relabelled'])} labels, and a person 0" in card
    assert "a near copy" not in card
    report = (tmp_path / "out/report.html").read_text()
    assert report.index('id="findings"') < report.index('id="labels"') < report.index('id="scores"')

    printed = command("compare", tmp_path / "out", "--model", models["bert"], "--seeds", 1, "--epochs", 1)
    assert "test split (20 rows)" in printed
    assert "left out as they have a copy in train: 1." in printed


def test_compare_of_a_relabelled_set_says_that_its_held_out_labels_are_in_doubt(models, tmp_path, command):
    hfs.audit(tiny.mislabelled(), model=models["bert"], fix=True).save(tmp_path / "out")
    printed = command("compare", tmp_path / "out", "--model", models["bert"], "--seeds", 1, "--epochs", 1)
    assert "in doubt themselves" in printed
    assert "random rows" not in printed


def test_doubtful_evaluation_labels_are_reported():
    result = hfs.audit(DatasetDict(train=tiny.noisy(), test=tiny.noisy(seed=1)), vectors="vector")
    assert counts(result)["doubtful_evaluation"] == pytest.approx(60, abs=15)


def test_images_show_as_thumbnails():
    picture = io.BytesIO()
    Picture.new("RGB", (800, 600), "red").save(picture, "PNG")
    rows = (
        tiny.noisy(60)
        .add_column("image", [{"bytes": picture.getvalue(), "path": None}] * 60)
        .cast_column("image", Image())
    )
    checked = hfs.check_labels(rows, vectors="vector")
    questions = rows.select_columns("image").add_column("text", ["What is this?"] * 60)
    assert len(hfs.audit(questions, fix=True).removed) == 0
    assert (
        hfs.report(checked).html.count('<img src="data:image/jpeg')
        == np.sum(np.array(checked["label_error"]) > 0.5)
        > 0
    )


def test_mismatched_and_cut_answers_and_ties():
    rng = np.random.default_rng(0)
    prompts = [" ".join(f"word{number}" for number in rng.integers(0, 5000, 20)) for _ in range(200)]
    answers = [f"As for {' '.join(prompt.split()[:9])}, yes." for prompt in prompts]
    answers[:10] = answers[9::-1]
    answers[20] = answers[20].removesuffix(", yes.")
    answers[100:150] = (
        ["Yes."] * 10 + ["I cannot help with that."] * 20 + list(map(str, range(20)))
    )  # none is mismatched
    rejected = ["No."] * 199 + answers[-1:]
    result = hfs.audit(Dataset.from_dict({"prompt": prompts, "chosen": answers, "rejected": rejected}), fix=True)
    assert counts(result) == {"layout": 200, "no_preference": 1, "cut_short": 1, "mismatched": 10}
    assert result.removed["row_id"][:] == [*range(10), 199]


def test_other_jobs_say_when_rows_leak():
    pairs = tiny.pairs()
    result = hfs.curate(DatasetDict(train=pairs, validation=pairs.select([0, 1, 2])))
    assert counts(result) == {"leaks": 2}
    assert "2 of validation" in hfs.report(result.data).html


def test_a_file_without_the_columns_is_no_data(tmp_path):
    (tmp_path / "rows").mkdir()
    (tmp_path / "rows/train.csv").write_text("text,label\na,b\n")
    (tmp_path / "rows/classes.csv").write_text("label,meaning\nb,bee\n")
    result = hfs.audit(tmp_path / "rows")
    assert (counts(result)["left_out"], len(result.data["train"])) == (1, 1)
