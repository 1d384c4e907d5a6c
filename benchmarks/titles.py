"""What filtering and regeneration do to a title model: titles.py [--corpus NAME] [--model MODEL] [--seeds 0 1 2] ...

It trains on each set, and scores that model's best beam on the test split. With the model of the kept rows, it also
scores the ways to choose among candidates, on validation rows.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import RESULTS, corpus, kept, show
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import hf_selection as hfs
from hf_selection.models.finetuning import finetuning_for
from hf_selection.models.options import TrainingOptions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--corpus", default="scitldr")
parser.add_argument("--model", default="google-t5/t5-small")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--epochs", type=float, default=1)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--learning-rate", type=float, default=1e-3)
parser.add_argument("--max-length", type=int, default=128)
parser.add_argument("--few", type=int, default=200, help="the rows for choosing among candidates, and for entailment")
parser.add_argument("--only", nargs="+", help="the names of the lines to run")
parser.add_argument("--bertscore", action="store_true")
options = parser.parse_args()
TRAINING = {name: getattr(options, name) for name in ("epochs", "batch_size", "learning_rate", "max_length")}
KEY = "titles/" + "-".join(map(str, [options.corpus, Path(options.model).name, *TRAINING.values(), options.few]))
CHOICES = {
    "best beam": {"candidates": 1},
    "consensus of 5 beams": {"candidates": 5},
    "consensus of 16 samples": {"candidates": 16, "do_sample": True},
}
PAPERS_RULE = {"on_unsupported": "replace", "candidates": 1}
train, test = corpus(options.corpus), corpus(options.corpus, "test")
validation = corpus(options.corpus, "validation").take(options.few)
metric = hfs.TitleQuality(bertscore=options.bertscore)


def fit(rows, seed):
    finetuning = finetuning_for(rows, "abstract", "title", TrainingOptions(model=options.model, **TRAINING))
    return finetuning.run(rows, None, seed), finetuning.model.tokenizer


@cache
def filtered(by, seed):
    """The model of the rows that pass. It is kept on disk, as several lines start from it."""
    folder = RESULTS / KEY / f"model-{by}-{seed}"
    if not folder.exists():
        scorer, threshold = (hfs.Entailment(), 1) if by == "entailed" else (hfs.RougeRecall(), 0.8)
        for part in fit(hfs.select(hfs.score(train, scorer), by, threshold=threshold), seed):
            part.save_pretrained(folder)
    return AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def augment(rows, model, **rule):
    return hfs.augment_with_generated(rows, *model, max_length=options.max_length, max_new_tokens=32, **rule)


def regenerated(passing, seed, **rule):
    return fit(augment(train, filtered(passing, seed), **rule), seed)


def titles(model, rows, seed, **choice):
    return augment(rows.map(lambda _: {"title": ""}), model(seed), **PAPERS_RULE | choice)["title"][:]


def entailed(rows, written):
    pairs = rows.remove_columns("title").add_column("title", written).take(options.few)
    return float(np.mean(hfs.score(pairs, hfs.Entailment())["entailed"][:]))


def line(name, model, rows, confirm=False, **choice):
    if options.only and name not in options.only:
        return
    runs = []
    for seed in options.seeds:
        written = kept(f"{KEY}/{name}-{seed}", partial(titles, model, rows, seed, **choice))
        scores = metric.compute(predictions=written, references=rows["title"], sources=rows["abstract"])
        runs.append([np.mean([len(title.split()) for title in written]), *(100 * one for one in scores.values())])
        if confirm:
            runs[-1].append(100 * kept(f"{KEY}/{name}-{seed}-entailed", partial(entailed, rows, written)))
    show(name, *(f"{np.mean(column):.1f} ± {np.std(column, ddof=len(runs) > 1):.1f}" for column in zip(*runs)))


show("titles", "words", "ROUGE-1", "-2", "-L", "unsupported, %", *["BERTScore"] * options.bertscore, "entailed, %")
for name, choice in CHOICES.items():
    line(name, partial(filtered, "rouge_recall"), validation, **choice)
line("trained on all rows", partial(fit, train), test, confirm=True)
line("trained on the filtered set", partial(filtered, "rouge_recall"), test)
line("trained on the paper's set", partial(regenerated, "rouge_recall", **PAPERS_RULE), test)
line("trained on our set", partial(regenerated, "rouge_recall", on_unsupported="drop"), test, confirm=True)
line("trained on the NLI filtered set", partial(filtered, "entailed"), test)
line("trained on the NLI regenerated set", partial(regenerated, "entailed", by="entailment", **PAPERS_RULE), test)
