"""A title model by what it was trained on, and by how one of its 5 beams is picked: titles.py [--sets NAME ...] ...

The defaults are Glazkova's, and want a GPU. Finished runs are kept, so several processes can each take a set and a
seed, and a last one can show the table.
"""

import argparse
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import corpus, kept, show
from datasets import Dataset

import hf_selection as hfs
from hf_selection.data.defaults import CANDIDATES, FINETUNING, THRESHOLD
from hf_selection.data.rows import Rows
from hf_selection.models.finetuning import finetuning_for
from hf_selection.models.options import TrainingOptions
from hf_selection.repair.regeneration import best_candidates
from hf_selection.scores.pairs import Judge
from hf_selection.selection.support import Support

SETS = {
    "all": "all rows",
    "masked": "all rows, masked",
    "filtered": "the rows that reach 0.8",
    "paper": "the paper's regenerated set",
    "ours": "the set of `curate --regenerate`",
    "nli-filtered": "the entailed rows",
    "nli-paper": "the paper's set, by entailment",
}
PAPERS_RULE = {"on_unsupported": "replace", "candidates": 1}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sets", nargs="+", choices=SETS, default=["all", "masked", "filtered", "paper", "ours"])
parser.add_argument("--corpus", default="scitldr")
parser.add_argument("--model", default="facebook/bart-base")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
for name, value in FINETUNING._asdict().items():
    parser.add_argument(f"--{name.replace('_', '-')}", type=float if name == "epochs" else type(value), default=value)
parser.add_argument("--checker", help="an entailment model that judges the titles too")
parser.add_argument("--checked", type=int, help="of how many test rows (default: all)")
parser.add_argument("--bertscore", action="store_true")
options = parser.parse_args()

TRAINING = {name: getattr(options, name) for name in FINETUNING._fields}
KEY = "titles/" + "-".join(map(str, [options.corpus, Path(options.model).name, *TRAINING.values()]))
train, test = corpus(options.corpus), corpus(options.corpus, "test")
abstracts = Rows.of(test, ["abstract"])
finetuning = finetuning_for(train, "abstract", "title", TrainingOptions(model=options.model, **TRAINING))


def regenerated(model, **rule):
    return hfs.augment_with_generated(train, model, finetuning.model.tokenizer, max_length=options.max_length, **rule)


def training_rows(name, seed):
    match name:
        case "all" | "masked":
            return train
        case "filtered":
            return hfs.select(hfs.score(train, hfs.RougeRecall()), "rouge_recall", threshold=THRESHOLD)
        case "nli-filtered":
            return hfs.select(hfs.score(train, hfs.Entailment()), "entailed", threshold=1)
        case "paper":
            return regenerated(trained("filtered", seed), **PAPERS_RULE)
        case "nli-paper":
            return regenerated(trained("nli-filtered", seed), by="entailment", **PAPERS_RULE)
        case "ours":
            return regenerated(trained("filtered", seed), on_unsupported="drop")


@cache
def trained(name, seed):
    return replace(finetuning, masks=name == "masked").run(training_rows(name, seed), None, seed)


def write_beams(name, seed):
    generator = finetuning.generator(trained(name, seed), train, candidates=CANDIDATES)
    return generator(abstracts)["candidates"].to_pylist()


class Written:
    """Beams that were written already, as a writer."""

    def __init__(self, beams, candidates):
        self.candidates = candidates
        self.table = pa.table({"candidates": [some[:candidates] for some in beams], "was_cut": [False] * len(beams)})

    def __call__(self, sources):
        return self.table


def picked(beams, candidates):
    support = Support(Judge.of(hfs.RougeRecall(), test), "rouge_recall", THRESHOLD)
    return best_candidates(Written(beams, candidates), abstracts, support).targets["title"].to_pylist()


def not_entailed(pairs):
    """Models agree on many titles, and each is judged once."""
    new = [pair for pair in pairs if pair not in verdicts]
    if new:
        rows = Dataset.from_list([{"abstract": abstract, "title": title} for abstract, title in new])
        verdicts.update(zip(new, hfs.score(rows, checker)["entailed"]))
    return 1 - np.mean([verdicts[pair] for pair in pairs])


def figures(titles):
    scores = metric.compute(predictions=titles, references=test["title"], sources=test["abstract"])
    percentages = [100 * score for score in scores.values()]
    if checker:
        percentages.append(100 * not_entailed(list(zip(test["abstract"], titles))[: options.checked]))
    return np.mean([len(title.split()) for title in titles]), *percentages


metric = hfs.TitleQuality(bertscore=options.bertscore)
checker = options.checker and hfs.Entailment(model=options.checker)
verdicts = {}
optional = ["BERTScore"] * options.bertscore + ["not entailed, %"] * bool(checker)
show("trained on", "picked", "words", "ROUGE-1", "-2", "-L", "unsupported, %", *optional)
show("the authors' titles", "", *(f"{value:.2f}" for value in figures(test["title"][:])))
for name in options.sets:
    runs = [kept(f"{KEY}/{name}-{seed}", partial(write_beams, name, seed)) for seed in options.seeds]
    for way, candidates in {"the best beam": 1, "our choice": CANDIDATES}.items():
        columns = zip(*(figures(picked(beams, candidates)) for beams in runs))
        show(SETS[name], way, *(f"{np.mean(one):.2f} ± {np.std(one, ddof=len(runs) > 1):.2f}" for one in columns))
