import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset

from hf_selection.data.labels import encode_labels, labels_of


def rows(values, names=None):
    dataset = Dataset(pa.table({"label": values}))
    return dataset.cast_column("label", ClassLabel(names=names)) if names else dataset


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["Positive", "positive ", "NEG", " neg", "", None], [1, 1, 0, 0, -1, -1]),
        (["very  good", "Very\u00a0good", "Very good."], [0, 0, 0]),
        (["True", "true", "FALSE", "NA"], [1, 1, 0, -1]),
        (["0", "0.0", "1", "1.0", "NA", "10", "2"], [0, 0, 1, 1, -1, 3, 2]),
        (["1_1", "11"], [1, 0]),
        (["none", "some", "NA"], [1, 2, 0]),
        ([1.0, float("nan"), 0.0], [1, -1, 0]),
        ([2**62, 2**62 + 1], [0, 1]),
        ([True, False, None], [1, 0, -1]),
        ([["b"], ["a"], []], [1, 0, -1]),
        ([-1, 0, 1], [0, 1, 2]),
    ],
)
def test_classes(values, classes):
    assert labels_of(rows(values), "label").classes.tolist() == classes


def test_values_that_the_user_calls_missing():
    assert labels_of(rows([-1, 0, 1]), "label", ["-1"]).classes.tolist() == [-1, 0, 1]
    assert labels_of(rows(["a", "Skip"]), "label", ["skip"]).classes.tolist() == [0, -1]


def test_splits_are_matched_by_name():
    splits = [rows([0, 1, -1], ["neg", "pos"]), rows([0, 1], ["pos", "neg"]), rows(["POS", "other"]), rows([1, -1])]
    encoded = encode_labels(splits, "label")
    assert [labels.classes.tolist() for labels in encoded] == [[0, 1, -1], [1, 0], [1, 2], [1, -1]]
    assert encoded[0].names == ["neg", "pos", "other"]


def test_declared_classes_stay_apart():
    assert labels_of(rows([0, 1], ["B", "b"]), "label").classes.tolist() == [0, 1]


@pytest.mark.parametrize(("values", "message"), [([0.5, 1], "fractions"), ([{"a": 1}], r"keys 'a'.*'label\.a'")])
def test_what_is_no_class(values, message):
    with pytest.raises(ValueError, match=message):
        labels_of(rows(values), "label")
