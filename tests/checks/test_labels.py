import numpy as np
import pytest
import tiny
from datasets import ClassLabel, Dataset, DatasetDict, concatenate_datasets
from sklearn.metrics import average_precision_score
from transformers import Trainer, TrainingArguments

import hf_selection as hfs
from hf_selection.checks import inspection
from hf_selection.data import recipe
from hf_selection.models.encoder import Encoder


def wrong(rows, label="label"):
    return np.array([one != other for one, other in zip(rows[label], rows["truth"])])


def precision(checked):
    return average_precision_score(wrong(checked), checked["label_error"][:])


def with_verdicts(checked, count=100):
    chosen = set(np.argsort(checked["review_priority"][:])[-count:].tolist())
    return checked.add_column("verdict", [one if row in chosen else None for row, one in enumerate(checked["truth"])])


def systematic(count=3000, seed=0):
    """Two in five rows of class 0 are called 1, and those of one corner of it at that."""
    rows = tiny.noisy(count, flipped=0, seed=seed)
    is_mistaken = (np.array(rows["truth"]) == 0) & (np.array(rows["vector"])[:, 7] > 0.15)
    return rows.remove_columns("label").add_column("label", np.where(is_mistaken, 1, rows["truth"]))


def test_flipped_labels_are_found_and_mended():
    rows = tiny.noisy()
    checked = hfs.check_labels(rows, vectors="vector")
    fixed = hfs.relabel(checked)
    assert precision(checked) > 0.99
    assert checked["suggested_label"][:] == rows["truth"][:]
    assert wrong(fixed).sum() < wrong(rows).sum() / 10
    assert fixed["original_label"][:] == rows["label"][:]
    assert fixed["relabelled"][:] == (np.array(fixed["label"]) != rows["label"][:]).tolist()
    assert set(fixed["relabelled_by"]) == {"model", None}


def test_clean_labels_stay_also_in_a_rare_class():
    rows = tiny.noisy(3000, 5, flipped=0).filter(lambda row, number: row["label"] < 3 or number < 25, with_indices=True)
    assert not any(hfs.relabel(hfs.check_labels(rows, vectors="vector"))["relabelled"])


def test_a_mistake_made_throughout_needs_verdicts():
    checked = hfs.check_labels(systematic(), vectors="vector")
    assert wrong(hfs.relabel(checked)).mean() > 0.08
    fixed = hfs.relabel(with_verdicts(checked), verified="verdict")
    assert wrong(fixed).mean() < 0.01
    estimate = recipe.steps_of(fixed)[-1].estimate
    assert estimate.rows >= 25
    assert estimate.before.low < wrong(checked).mean() < estimate.before.high
    assert estimate.after.low <= wrong(fixed).mean() < estimate.after.high


def test_a_trusted_split_does_as_well_and_is_not_changed():
    data = DatasetDict(train=systematic(), gold=tiny.noisy(150, flipped=0, seed=1))
    fixed = hfs.relabel(hfs.check_labels(data, vectors="vector", trusted="gold"))
    assert wrong(fixed["train"]).mean() < 0.01
    assert fixed["gold"]["label"][:] == data["gold"]["label"][:]
    with pytest.raises(ValueError, match="no row of the class '2'"):
        hfs.check_labels(DatasetDict(train=data["train"], gold=data["gold"].take(2)), vectors="vector", trusted="gold")


def test_only_rows_drawn_at_random_make_an_estimate():
    checked = hfs.check_labels(tiny.noisy(2000), vectors="vector")
    worst = checked.add_column("verdict", [row["truth"] if row["label_error"] > 0.5 else None for row in checked])
    assert recipe.steps_of(hfs.relabel(worst, verified="verdict"))[-1].estimate is None
    own = checked.add_column("verdict", [one if row < 400 else None for row, one in enumerate(checked["truth"])])
    estimate = recipe.steps_of(hfs.check_labels(own, vectors="vector", verified="verdict", verified_at_random=True))[
        -1
    ].estimate
    assert (estimate.rows, estimate.before.value) == (400, pytest.approx(wrong(checked)[:400].mean()))


def test_a_verdict_wins_in_any_spelling_and_fills_a_missing_label():
    rows = tiny.noisy(flipped=0).map(
        lambda row, number: {"label": -1 if number == 1 else row["label"]}, with_indices=True
    )
    rows = rows.cast_column("label", ClassLabel(names=["a", "b", "c", "unused"]))
    rows = rows.add_column("verdict", [" Unused", "c"] + [None] * 598)
    checked = hfs.check_labels(rows, vectors="vector", verified="verdict")
    fixed = hfs.relabel(checked)
    assert (checked["label_error"][:2], checked["review_priority"][:2]) == ([1, None], [0, 0])
    assert (fixed["label"][:3], fixed["relabelled_by"][:3]) == ([3, 2, 2], ["person", "person", None])
    assert fixed.features["label"] == fixed.features["suggested_label"] == fixed.features["original_label"]
    assert fixed.features["label"] == rows.features["label"]
    with pytest.raises(ValueError, match="holds 'True', but the classes are"):
        hfs.check_labels(rows.add_column("ok", [True] * 600), vectors="vector", verified="ok")


def test_results_follow_their_rows_through_a_shuffle():
    rows = tiny.noisy().add_column("id", range(600))
    plain = hfs.check_labels(rows, vectors="vector")
    shuffled = hfs.check_labels(rows.shuffle(seed=1), vectors="vector").sort("id")
    for name in ("label_error", "suggested_label", "review_priority"):
        assert shuffled[name][:] == plain[name][:]


def test_labels_that_were_edited_after_the_check_are_checked_again():
    checked = hfs.check_labels(tiny.noisy(), vectors="vector")
    renumbered = checked.map(lambda row: {"label": (row["truth"] + 1) % 3})
    assert not any(hfs.relabel(renumbered)["relabelled"])


def test_rows_beyond_the_sample_and_other_splits_are_judged_alike(monkeypatch):
    monkeypatch.setattr(inspection, "_MOST_ITEMS", 300)
    unlabelled = tiny.noisy(5).remove_columns("label")
    checked = hfs.check_labels(
        DatasetDict(train=tiny.noisy(2000), test=tiny.noisy(seed=1), new=unlabelled), vectors="vector"
    )
    assert min(precision(checked["train"]), precision(checked["test"])) > 0.99
    assert checked["new"]["label_error"][:] == [None] * 5
    assert hfs.relabel(checked)["test"]["label"][:] == checked["test"]["label"][:]


def test_tokens_carry_the_check_where_the_encoder_knows_nothing(models):
    rows = concatenate_datasets(
        [tiny.mislabelled(), Dataset.from_dict({"text": [" ", "w1 w2"], "label": ["cat", None]})]
    )
    checked = hfs.check_labels(rows, model=models["bert"])
    assert precision(checked.take(200)) > 0.95
    assert checked["label_error"][200:] == [None, None]
    assert checked["suggested_label"][200:] == ["cat", "cat"]


def test_pairs_are_judged_by_both_texts(models):
    first = tiny.labelled(300)["text"][:]
    second = [text if row % 2 else first[row - 3] for row, text in enumerate(first)]
    truth = np.arange(300) % 2
    rows = Dataset.from_dict({"a": first, "b": second, "truth": truth, "label": truth ^ (np.arange(300) % 15 == 0)})
    rows = rows.shuffle(seed=0).map(lambda row: {"a": "w1 w30 " + row["a"]})
    assert precision(hfs.check_labels(rows, ["a", "b"], model=models["bert"])) > 0.95


def test_a_text_is_embedded_once(models, monkeypatch):
    seen = []
    original = Encoder.of_texts
    monkeypatch.setattr(
        Encoder, "of_texts", lambda self, texts: seen.extend(texts.to_pylist()) or original(self, texts)
    )
    rows = tiny.mislabelled()
    first = hfs.check_labels(rows, model=models["bert"])
    again = hfs.check_labels(rows, model=models["bert"])
    hfs.check_labels(
        rows.shuffle(seed=0).add_item({"text": "w1", "truth": "cat", "label": "cat"}), model=models["bert"]
    )
    assert sorted(seen) == sorted({*rows["text"], "w1"})
    assert first["label_error"][:] == again["label_error"][:]
    hfs.check_labels(rows, model=models["nli"])
    assert len(seen) == 2 * len(set(rows["text"])) + 1


def test_a_tracked_run_suggests_by_itself_and_adds_to_a_check(tmp_path, models):
    tokenizer = tiny.tokenizer()
    rows = tiny.mislabelled().map(lambda row: tokenizer(row["text"]) | {"labels": int(row["label"] == "cat")})
    callback = hfs.ForgettingCallback()
    arguments = TrainingArguments(tmp_path, num_train_epochs=4, learning_rate=5e-3, save_strategy="no")
    trained = rows.remove_columns("label")
    Trainer(
        tiny.model(initializer_range=0.02),
        arguments,
        train_dataset=trained,
        processing_class=tokenizer,
        callbacks=[callback],
    ).train()
    tracked = callback.add_columns(rows)
    assert np.mean(np.array(tracked["preferred_class"]) == (np.array(rows["truth"]) == "cat")) > 0.95
    alone = hfs.check_labels(tracked, [])
    assert precision(alone) > 0.9
    assert np.mean(np.array(alone["suggested_label"]) == rows["truth"][:]) > 0.95
    both, untracked = (hfs.check_labels(one, model=models["bert"])["label_error"][:] for one in (tracked, rows))
    assert both == pytest.approx(0.75 * np.array(untracked) + 0.25 * np.array(alone["label_error"]), abs=1e-4)


def test_copies_with_another_label_raise_the_doubt():
    rows = tiny.noisy(flipped=0).add_column("text", ["same"] * 2 + [f"text {row}" for row in range(598)])
    plain, with_copies = (hfs.check_labels(one, vectors="vector") for one in (rows, hfs.find_duplicates(rows)))
    assert with_copies["label_error"][:2] == pytest.approx([0.25, 0.25], abs=0.01)
    assert with_copies["label_error"][2:] == pytest.approx(plain["label_error"][2:], abs=1e-6)


def test_a_class_of_one_row_is_not_judged():
    rows = tiny.noisy().add_item({"vector": [4.0] + [0] * 7, "label": 9, "truth": 9})
    fixed = hfs.relabel(hfs.check_labels(rows, vectors="vector"))
    assert (fixed[-1]["label_error"], fixed[-1]["label"]) == (None, 9)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros(30_000, int), "1 classes"),
        (np.arange(30_000) // 3, "10,000 classes, and a check takes 2,000"),
        (np.random.default_rng(0).integers(0, 3, 30_000), "any better than chance"),
        (np.arange(30_000) / 7, "fractions"),
        ([None] * 30_000, "0 classes"),
    ],
    ids=["one class", "many classes", "random", "fractions", "none"],
)
def test_labels_that_cannot_be_checked_are_refused(labels, message):
    rows = tiny.noisy(30_000).remove_columns("label").add_column("label", labels)
    with pytest.raises(ValueError, match=message):
        hfs.check_labels(rows, vectors="vector")


def test_bad_arguments_are_refused():
    rows = tiny.noisy(30)
    for call, message in [
        (lambda: hfs.check_labels(rows), "Name the column of texts"),
        (lambda: hfs.check_labels(rows, vectors="truth"), "not vectors"),
        (lambda: hfs.check_labels(rows, vectors="vector", trusted="test"), "a split besides train"),
        (lambda: hfs.check_labels(rows.add_column("label_error", [0] * 30), vectors="vector"), "already has a column"),
        (lambda: hfs.check_labels(rows.add_item({"vector": [1.0], "label": 0}), vectors="vector"), "one length"),
        (lambda: hfs.check_labels(rows.add_item({"vector": [np.nan] * 8, "label": 0}), vectors="vector"), "NaN"),
        (lambda: hfs.relabel(rows), "not been checked"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_real_mistakes_of_rules(corpus):
    rows = corpus("wrench_trec").rename_column("true_label", "truth")
    checked = hfs.check_labels(rows)
    assert precision(checked) > 0.75
    assert wrong(hfs.relabel(checked)).mean() <= wrong(rows).mean()
    assert wrong(hfs.relabel(with_verdicts(checked), verified="verdict")).mean() < 0.32
