from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import tiny
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

import hf_selection as hfs
from hf_selection.selection.quotas import take_best

SCORE = st.sampled_from([0.0, 0.5, 1.0, None, float("nan")])


@given(
    st.lists(st.tuples(SCORE, st.sampled_from(["a", "b", "c", None])), min_size=1, max_size=40),
    st.floats(0, 1),
    st.sampled_from(["highest", "lowest"]),
)
def test_count_shares_order_and_ranking(rows, fraction, keep):
    scores, labels = map(list, zip(*rows, (0.5, "a")))
    rows = scores
    data = Dataset.from_dict({"score": scores, "label": labels, "place": range(len(rows))})
    kept = hfs.select(data, "score", fraction=fraction, keep=keep, label="label")["place"][:]
    assert len(kept) == round(fraction * len(rows)) and kept == sorted(kept)
    ranks = np.nan_to_num(np.array(scores, float) * (-1 if keep == "highest" else 1), nan=9)
    spared = max(0, sum(size * len(kept) < len(rows) for size in Counter(labels).values()) - 1)  # classes too small
    for label, size in Counter(labels).items():
        taken = [ranks[row] for row in kept if labels[row] == label]
        assert abs(len(taken) - size * len(kept) / len(rows)) < 1 + spared
        assert taken or label is None or len(kept) < len(set(labels) - {None})
        assert sorted(taken) == sorted(rank for rank, own in zip(ranks, labels) if own == label)[: len(taken)]


def test_ties_follow_the_seed_not_the_position():
    data = Dataset.from_dict({"score": [1] * 1000, "place": range(1000)})
    first, again, other = (hfs.select(data, "score", fraction=0.5, seed=seed)["place"][:] for seed in (0, 0, 1))
    assert first == again != other
    assert np.mean(first) == pytest.approx(500, abs=40)


def test_a_row_never_learned_is_the_most_forgotten():
    data = Dataset.from_dict(
        {"forgetting_events": [0, 3, 0, None], "learned": [True, True, False, None], "place": range(4)}
    )
    assert hfs.select(data, "forgetting_events", fraction=0.25)["place"][:] == [2]
    assert hfs.select(data, "forgetting_events", fraction=0.5, keep="lowest")["place"][:] == [0, 1]


def test_only_train_is_cut():
    rows = Dataset.from_dict({"score": np.float32([0.7, 0.1, 0.9])})
    result = hfs.select(DatasetDict(train=rows, test=rows), "score", threshold=0.7)
    assert (len(result["train"]), len(result["test"])) == (2, 3)
    with pytest.raises(ValueError, match="No 'train' split"):
        hfs.select(DatasetDict(test=rows), fraction=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 50}, "from 0 to 1"),
        ({}, "either `fraction`"),
        ({"by": "title", "fraction": 0.5}, "not numbers"),
        ({"by": "missing", "fraction": 0.5}, "No column"),
        ({"fraction": 0.5, "keep": "top"}, "'highest' or 'lowest'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hfs.select(tiny.pairs(3), **options)


@pytest.mark.parametrize(("name", "split"), [("arxiv", "train"), ("csl", "test")])
def test_auto_finds_swapped_titles(corpus, name, split):
    rows = corpus(name, split)
    titles, swapped = (
        np.array(rows["title"][:], object),
        np.random.default_rng(0).permutation(len(rows))[: len(rows) // 10],
    )
    titles[swapped] = titles[np.roll(swapped, 1)]
    scorer = hfs.RougeRecall(idf=True)
    scored = hfs.score(rows.remove_columns("title").add_column("title", titles.tolist()), scorer)
    removed = np.setdiff1d(range(len(rows)), hfs.select(scored, "rouge_recall", threshold="auto")["row_id"][:])
    assert 2 * np.isin(removed, swapped).sum() / (len(removed) + len(swapped)) >= 0.9
    assert hfs.find_threshold(scored, scorer).mismatched == pytest.approx(0.1, abs=0.025)
    assert hfs.find_threshold(rows, scorer).mismatched < 0.01


def test_auto_keeps_all_of_a_clean_set_and_refuses_a_tiny_one():
    rows = Dataset.from_dict(
        {"abstract": [f"about topic{n}" for n in range(30)], "title": [f"topic{n}" for n in range(30)]}
    )
    assert len(hfs.select(hfs.score(rows, hfs.RougeRecall()), "rouge_recall", threshold="auto")) == 30
    with pytest.raises(ValueError, match="Give a number"):
        hfs.find_threshold(rows.take(5), hfs.RougeRecall())


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.sampled_from([0, 1, np.inf, np.nan])), min_size=1))
def test_the_rows_taken_are_those_that_a_sort_puts_first(rows):
    classes, first, second = map(np.array, zip(*rows))
    keep = take_best([first, second], classes, 0.5, np.random.default_rng(0))
    assert keep.sum() == round(len(rows) / 2)
    ranks = first * 4 + np.nan_to_num(second, posinf=2, nan=3)
    for members in (classes == number for number in range(3)):
        assert ranks[members & keep].max(initial=0) <= ranks[members & ~keep].min(initial=9)


def test_a_column_without_any_score_is_refused():
    rows = Dataset.from_dict({"margin": pa.array([None] * 4, pa.float64())})
    for options in ({"fraction": 0.5}, {"threshold": 0}):
        with pytest.raises(ValueError, match="null or NaN in every row"):
            hfs.select(rows, "margin", **options)


def test_rare_classes_keep_a_row():
    rows = Dataset.from_dict({"label": ["common"] * 96 + ["a", "b", "c", "d"]})
    kept = hfs.select(rows, fraction=0.1, label="label")
    assert Counter(kept["label"]) == {"common": 6, "a": 1, "b": 1, "c": 1, "d": 1}
