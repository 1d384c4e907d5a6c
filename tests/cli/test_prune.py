import pytest
import tiny
from datasets import Dataset, load_dataset

from hf_selection.data import defaults
from hf_selection.models.classification import default_encoder

TRAINING = "--epochs", 6, "--batch-size", 8, "--learning-rate", 5e-3


@pytest.fixture
def data(tmp_path):
    rows = tiny.labelled(120).map(
        lambda row, place: {"label": "dog" if place in (10, 20) else row["label"]}, with_indices=True
    )
    rows.add_item({"text": "w1", "label": None}).add_item({"text": "", "label": "cat"}).to_csv(tmp_path / "rows.csv")
    return tmp_path / "rows.csv"


def configs(folder):
    return (load_dataset(str(folder), config, split="train") for config in ("default", "removed"))


def test_it_prunes_lists_the_flipped_labels_and_compares(data, tmp_path, command, models):
    printed = command("prune", data, "--out", tmp_path / "out", "--model", models["bert"], *TRAINING)
    kept, removed = configs(tmp_path / "out")
    assert (len(kept), kept["label"][:].count("cat")) == (60, 29)
    assert sorted([*kept["row_id"], *removed["row_id"]]) == list(range(122))
    reasons = dict(zip(removed["row_id"], removed["reason"]))
    assert [reasons[row] for row in (10, 20, 120, 121)] == ["suspect label", "suspect label", "no label", "no text"]
    assert {line.split()[0] for line in printed.split("label, text):\n")[1].splitlines()[:2]} == {"10", "20"}
    assert not any("selection" in name for name in kept.column_names)
    printed = command("compare", tmp_path / "out", "--model", models["bert"], "--seeds", 2, "--epochs", 1)
    assert "held-out tenth" in printed and "macro_f1" in printed and "same steps" in printed


def test_pairs_with_numbers_typed_in_several_ways(tmp_path, command, models):
    (tmp_path / "rows.csv").write_text("Q;A;y\n" + "w1;w2;1\nw3;w4;0\nw1;w5;1.0\nw3;w6; 0\n" * 3)
    command(
        "prune",
        tmp_path / "rows.csv",
        "--out",
        tmp_path / "out",
        "--text",
        "q",
        "a",
        "--label",
        "y",
        "--model",
        models["bert"],
        "--epochs",
        1,
    )
    kept, _ = configs(tmp_path / "out")
    assert sorted(map(float, kept["y"])) == [0] * 3 + [1] * 3 and set(kept["times_seen"]) == {1}


@pytest.mark.parametrize(
    ("method", "column"), [("random", "row_id"), ("tfidf", "tfidf"), ("covariance", "covariance_rank")]
)
def test_methods_without_training(data, tmp_path, command, models, method, column):
    command("prune", data, "--out", tmp_path / "out", "--method", method, "--fraction", 0.25, "--model", models["bert"])
    kept, removed = configs(tmp_path / "out")
    assert (len(kept), len(removed)) == (30, 92)
    ours, others = (rows.filter(lambda row: row["label"] == "dog")[column] for rows in (kept, removed))
    assert (max(ours) <= min(others)) == (method != "random")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label y", "No column 'y'"),
        ("--label text", "not classes to learn"),
        ("--fraction 0", "Nothing would be left"),
        ("--method clean --fraction 0.5", "Leave out `fraction`"),
        ("--method forgotten --epochs 1", "--epochs 2"),
    ],
)
def test_mistakes_are_named_before_training(data, tmp_path, command, options, message):
    assert message in command(
        "prune", data, "--out", tmp_path / "out", "--model", "/no/such/model", *options.split(), fails=True
    )


@pytest.mark.parametrize(
    ("text", "model"), [("a fine film", defaults.ENGLISH_ENCODER), ("ein schöner Film", defaults.MULTILINGUAL_ENCODER)]
)
def test_the_default_model_suits_the_language(text, model):
    assert default_encoder(Dataset.from_dict({"text": [text]}), ["text"]) == model


@pytest.mark.parametrize("has_own_column", [False, True])
def test_a_sentence_encoder_also_checks_the_labels(tmp_path, command, has_own_column):
    model = tiny.saved(tmp_path / "encoder")
    (tmp_path / "encoder/1_Pooling").mkdir()
    (tmp_path / "encoder/1_Pooling/config.json").write_text("{}")
    rows = tiny.mislabelled()
    rows = rows.add_column("label_error", ["mine"] * len(rows)) if has_own_column else rows
    rows.to_csv(tmp_path / "rows.csv")
    untrained = "--epochs", 1, "--learning-rate", 1e-9
    command("prune", tmp_path / "rows.csv", "--out", tmp_path / "out", "--model", model, *untrained)
    kept, removed = configs(tmp_path / "out")
    if has_own_column:
        assert set(kept["label_error"]) == {"mine"}
    else:
        assert kept["label"][:] == kept["truth"][:]
        assert "label doubted by the check" in removed["reason"]
        assert "check_labels" in (tmp_path / "out/recipe.json").read_text()
