"""Titles of t5-small after an epoch on scitldr: by what it was trained on, and by how one of 5 beams is picked."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from common import corpus, kept, show

import hf_selection as hfs
from hf_selection.data.rows import Rows
from hf_selection.models.finetuning import finetuning_for
from hf_selection.models.options import TrainingOptions
from hf_selection.repair.regeneration import best_candidates
from hf_selection.scores.pairs import Judge
from hf_selection.selection.support import Support

train, test = corpus("scitldr"), corpus("scitldr", "test")
options = TrainingOptions(model="google-t5/t5-small", epochs=1, batch_size=16, learning_rate=1e-3, max_length=128)
plain = finetuning_for(train, "abstract", "title", options)


def papers_model(seed):
    first = plain.run(hfs.select(hfs.score(train, hfs.RougeRecall()), "rouge_recall", threshold=0.8), None, seed)
    rule = {"on_unsupported": "replace", "candidates": 1, "max_length": options.max_length}
    return plain.run(hfs.augment_with_generated(train, first, plain.model.tokenizer, **rule), None, seed)


MODELS = {
    "all rows": lambda seed: plain.run(train, None, seed),
    "masking": lambda seed: replace(plain, masks=True).run(train, None, seed),
    "the paper's set": papers_model,
}


class Written:
    """Beams that were written already, as a writer."""

    def __init__(self, beams, candidates):
        self.candidates = candidates
        self.table = pa.table({"candidates": [some[:candidates] for some in beams], "was_cut": [False] * len(beams)})

    def __call__(self, sources):
        return self.table


def write_beams(name, seed):
    generator = plain.generator(MODELS[name](seed), test, candidates=5)
    return generator(Rows.of(test, ["abstract"]))["candidates"].to_pylist()


def figures(beams, candidates):
    support = Support(Judge.of(hfs.RougeRecall(), test), "rouge_recall", 0.8)
    titles = (
        best_candidates(Written(beams, candidates), Rows.of(test, ["abstract"]), support).targets["title"].to_pylist()
    )
    scores = hfs.TitleQuality().compute(predictions=titles, references=test["title"], sources=test["abstract"])
    return 100 * scores["rouge1"], 100 * scores["unsupported"], np.mean([len(title.split()) for title in titles])


show("trained on", "picked", "ROUGE-1", "unsupported, %", "words")
for name in sys.argv[1:] or MODELS:
    runs = [kept(f"masking/{name}-{seed}", partial(write_beams, name, seed)) for seed in range(3)]
    for picked, candidates in {"best beam": 1, "our choice": 5}.items():
        columns = zip(*(figures(beams, candidates) for beams in runs))
        show(name, picked, *(f"{np.mean(column):.1f} ± {np.std(column, ddof=1):.1f}" for column in columns))
