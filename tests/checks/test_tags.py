import numpy as np
import pytest
import tiny
from datasets import ClassLabel, Dataset, List
from hypothesis import given
from hypothesis import strategies as st

import hf_selection as hfs
from hf_selection.checks.tags import TagTargets

NAMES = ["O", "B-PER", "I-PER"]


@pytest.mark.parametrize("as_numbers", [False, True])
def test_lost_entities_are_found_and_restored(models, as_numbers):
    rows = tiny.tagged()
    if as_numbers:
        rows = rows.map(lambda row: {name: list(map(NAMES.index, row[name])) for name in ("tags", "truth")})
        rows = rows.cast_column("tags", List(ClassLabel(names=NAMES))).cast_column(
            "truth", List(ClassLabel(names=NAMES))
        )
    checked = hfs.check_labels(rows.shuffle(seed=0), "tokens", "tags", model=models["bert"])
    assert checked["suggested_label"][:] == checked["truth"][:]
    for row in checked:
        assert [error > 0.5 for error in row["token_error"]] == [a != b for a, b in zip(row["tags"], row["truth"])]
        assert row["label_error"] == max(row["token_error"])
    fixed = hfs.relabel(checked, threshold=0.5)
    assert fixed["tags"][:] == checked["truth"][:]
    assert sum(fixed["relabelled"]) == 15
    assert fixed.features["tags"] == fixed.features["suggested_label"] == rows.features["tags"]


def test_a_verdict_stands_whole_and_odd_rows_pass(models):
    rows = tiny.tagged().add_item({"tokens": [], "tags": []}).add_item({"tokens": ["w1"] * 300, "tags": None})
    split_in_two = [tag.replace("I-", "B-") for tag in rows[1]["tags"]]
    rows = rows.add_column("verdict", [None, split_in_two] + [None] * 150)
    fixed = hfs.relabel(hfs.check_labels(rows, "tokens", "tags", verified="verdict", model=models["bert"]))
    assert (fixed[1]["tags"], fixed[1]["relabelled_by"]) == (split_in_two, "person")
    assert (fixed["tags"][150:], fixed["label_error"][150:]) == ([[], None], [None, None])


def test_a_row_with_too_few_tags_is_named():
    with pytest.raises(ValueError, match="Row 150 has 2 words in 'tokens', but 1 tags"):
        hfs.check_labels(tiny.tagged().add_item({"tokens": ["a", "b"], "tags": ["O"]}), "tokens", "tags")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-X I-X B-X O B-X O O", "B-X I-X B-X I-X I-X O B-X"),
        ("I-X I-X B-X O I-X O O", "I-X I-X B-X I-X I-X O I-X"),
        ("B-X E-X S-X O S-X O O", "B-X E-X B-X I-X E-X O S-X"),
    ],
    ids=["BIO", "IOB1", "BIOES"],
)
def test_the_scheme_of_the_data_is_kept(tags, expected):
    rows = Dataset.from_dict({"tokens": [list("abcdefg"), list("abc")], "tags": [tags.split(), [tags[:3], "I-X", "O"]]})
    targets = TagTargets([rows], "tokens", "tags")
    classes = np.array([targets.names.index(kind) for kind in "XXXXXOXXXO"])
    assert targets.write(rows, classes).to_pylist()[0] == expected.split()


@given(st.lists(st.integers(0, 2), min_size=10, max_size=10))
def test_any_classes_give_valid_bio(classes):
    tags = [["B-A", "I-A", "B-A", "O", "B-B"], ["B-B", "I-B", "O", "O", "B-A"]]
    rows = Dataset.from_dict({"tokens": tags, "tags": tags})
    targets = TagTargets([rows], "tokens", "tags")
    written = targets.write(rows, np.array(classes)).to_pylist()
    assert [tag[-1] for row in written for tag in row] == [targets.names[one] for one in classes]
    for row in written:
        assert all(tag[0] != "I" or before[-1] == tag[-1] for before, tag in zip(["O", *row], row))
