import numpy as np
import pytest
import tiny
from datasets import Dataset, concatenate_datasets

import hf_selection as hfs


def tracked(confidence, **columns):
    confidence, count = np.array(confidence), len(confidence)
    usual = {
        "times_seen": [3] * count,
        "forgetting_events": [0] * count,
        "learned": confidence > 0.1,
        "label": [0] * count,
    }
    return Dataset.from_dict(
        usual | {"confidence": confidence, "margin": confidence - 0.5, "place": range(count)} | columns
    )


def test_soft_prefers_hard_rows_and_takes_suspects_last():
    rows = tracked([0.95] * 500 + [0.6] * 400 + [0.05] * 100)
    kept = np.array(hfs.prune(rows, 0.5, label="label")["place"][:])
    assert len(kept) == 500 and kept.max() < 900
    assert (kept >= 500).sum() > 1.5 * (kept < 500).sum() > 0
    assert (np.array(hfs.prune(rows, 0.95, label="label")["place"][:]) >= 900).sum() == 50
    assert len(hfs.prune(rows, label="label", method="clean")) == 900


def test_without_a_label_there_is_no_margin_cut():
    assert max(hfs.prune(tracked([0.95] * 90 + [0.05] * 10), 0.5)["place"]) >= 90


def test_a_rare_class_that_always_loses_is_not_all_suspect():
    rows = tracked([0.97] * 90 + [0.3] * 9 + [0.01], label=[0] * 90 + [1] * 10)
    assert hfs.prune(rows, label="label", method="clean")["place"][:] == list(range(99))
    assert sum(hfs.prune(rows, 0.5, label="label")["label"]) == 5


def test_after_one_epoch_early_rows_are_neither_favoured_nor_suspected():
    progress = np.linspace(0, 1, 4000)
    confidence = (0.1 + 0.85 * progress) * np.random.default_rng(0).uniform(0.8, 1, 4000)
    rows = tracked(confidence, times_seen=[1] * 4000, first_step=np.arange(4000) // 8)
    assert np.mean(hfs.prune(rows, 0.5, label="label")["place"][:]) == pytest.approx(2000, abs=80)
    assert len(hfs.prune(rows, label="label", method="clean")) == 4000


def test_the_papers_rules():
    rows = tracked([0.9, 0.8, 0.7, 0.6], forgetting_events=[0, 2, 1, 0])
    assert hfs.prune(rows, method="forgotten")["place"][:] == [1, 2]
    assert hfs.prune(rows, 0.25, method="most_forgotten")["place"][:] == [1]
    with pytest.raises(ValueError, match="two epochs"):
        hfs.prune(tracked([0.9] * 4, times_seen=[1, 1, 1, 2]), method="forgotten")


def test_rows_never_seen_go_last():
    rows = Dataset.from_dict({"times_seen": [0, 2, 0, 2], "confidence": [None, 1.0, None, 0.2]})
    assert hfs.prune(rows, 0.5)["times_seen"][:] == [2, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give `fraction`"),
        ({"fraction": 0.5, "method": "clean", "label": "label"}, "Leave out `fraction`"),
        ({"method": "clean"}, "needs `label`"),
        ({"method": "hard"}, "must be one of"),
        ({"fraction": 0.5}, "add_columns"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hfs.prune(Dataset.from_dict({"label": [0, 1]}), **options)


def test_nothing_measured_gives_no_result():
    unseen = tracked([np.nan] * 4, times_seen=[0] * 4)
    with pytest.raises(ValueError, match="saw none of these rows"):
        hfs.prune(unseen, 0.5)
    with pytest.raises(ValueError, match="null or NaN in every row"):
        hfs.prune(tracked([0.9] * 4, margin=[np.nan] * 4), label="label", method="clean")


def test_lists_of_tags_are_no_classes():
    rows = tracked([0.9, 0.1, 0.9, 0.9], label=[[0, 1], [0, 2], [1, 1, 0], [2, 2]])
    with pytest.raises(ValueError, match="holds lists of labels"):
        hfs.prune(rows, label="label", method="clean")
    with pytest.raises(ValueError, match="most of which occur once"):
        hfs.prune(rows, 0.5, label="label")


def test_a_class_that_was_never_forgotten_keeps_a_row():
    rows = tracked([0.9] * 4, forgetting_events=[1, 0, 0, 0], label=["a", "a", "b", "b"])
    assert hfs.prune(rows, method="forgotten", label="label")["label"][:] == ["a", "b"]


def checked_and_tracked():
    """The model found the wrong labels merely hard, as it does a mistake that was made throughout."""
    rows = tiny.noisy()
    is_wrong = np.array(rows["label"][:]) != np.array(rows["truth"][:])
    columns = tracked(np.where(is_wrong, 0.6, 0.9)).remove_columns("label")
    return hfs.check_labels(concatenate_datasets([rows, columns], axis=1), vectors="vector"), is_wrong


def test_labels_that_the_check_doubts_go_last():
    rows, is_wrong = checked_and_tracked()
    unchecked = rows.remove_columns("label_error")
    assert is_wrong[hfs.prune(unchecked, 0.5, label="label")["place"][:]].mean() > is_wrong.mean()
    assert not is_wrong[hfs.prune(rows, 0.5, label="label")["place"][:]].any()
    assert len(hfs.prune(rows, label="label", method="clean")) == len(rows)


def test_labels_that_were_mended_are_no_longer_doubted():
    rows, is_wrong = checked_and_tracked()
    mended = hfs.relabel(rows, threshold=0.5)
    assert is_wrong[hfs.prune(mended, 0.5, label="label")["place"][:]].mean() > is_wrong.mean()
