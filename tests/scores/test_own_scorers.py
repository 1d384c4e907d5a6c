import numpy as np
import PIL.Image
import pytest
import tiny
import torch
from datasets import Dataset, DatasetDict

import hf_selection as hfs
from hf_selection.data import recipe


def length(batch):
    return {"length": [len(title) for title in batch["title"]]}


class Centred(hfs.Scorer):
    inputs = ("title",)
    rows_at_once = 4

    def fitted(self, dataset):
        self.mean = np.mean([len(row["title"]) for row in dataset])
        return self

    def settings(self):
        return {"unit": "characters"}

    def compute(self, batch):
        return {"centred": torch.tensor(length(batch)["length"]) - self.mean}


def test_a_function_on_rows_splits_and_streams():
    rows = tiny.pairs().shuffle(seed=0).with_format("numpy")
    wanted = length(rows.to_dict())["length"]
    scored = hfs.score(DatasetDict(train=rows, test=rows.select([])), length, hfs.RougeRecall())
    assert scored["train"]["length"][:].tolist() == wanted
    assert [row["length"] for row in hfs.score(rows.to_iterable_dataset(), length)] == wanted
    step = recipe.maker_of(scored["train"], "length")
    assert (step.call, step.inputs) == ("length", ["title"])
    assert "From the scorer length" in hfs.report(scored).html


def test_a_subclass_in_score_and_in_map():
    rows = tiny.pairs()
    scored = hfs.score(rows, Centred())
    assert sum(scored["centred"]) == pytest.approx(0, abs=1e-4)
    assert rows.map(Centred().fitted(rows), batched=True)["centred"][:] == scored["centred"][:]
    assert recipe.maker_of(scored, "centred").settings == {"unit": "characters"}


def test_images_are_decoded_and_nulls_stay():
    rows = Dataset.from_dict({"image": [PIL.Image.new("L", (width, 1)) for width in (3, 5)] + [None]})
    scored = hfs.score(rows, lambda batch: {"width": [image and image.width for image in batch["image"]]})
    assert scored["width"][:] == [3, 5, None]


@pytest.mark.parametrize(
    ("scorer", "error", "message"),
    [
        (lambda batch: [1, 2, 3], ValueError, "dictionary of new columns"),
        (lambda batch: {"n": [1]}, ValueError, "one value of 'n' for each row"),
        (lambda batch: {"title": batch["title"]}, ValueError, "already has a column 'title'"),
        (hfs.RougeRecall, TypeError, "A scorer is a function"),
        (hfs.Scorer(), NotImplementedError, "compute"),
    ],
)
def test_mistakes_are_named(scorer, error, message):
    with pytest.raises(error, match=message):
        hfs.score(tiny.pairs(3), scorer)
