"""Glazkova's Table 3: all rows, then filtered and regenerated sets by ROUGE recall and by entailment, in four metrics.

python examples/paper_glazkova.py FOLDER [--thresholds 0.5 0.6 0.7 0.8 0.9] [--small]

FOLDER has train, validation and test files in JSON Lines, with the columns abstract and title. The thresholds are
swept through `compare`, which adds random rows as a control and keeps finished runs.
BERTScore needs `pip install '.[bertscore]'`.
"""

import argparse
import tempfile

import transformers
from datasets import DatasetDict, load_dataset

import hf_selection as hfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--model", default="facebook/bart-base")
parser.add_argument("--nli-model", default="FacebookAI/roberta-large-mnli")
parser.add_argument("--bertscore-model", default="roberta-large")
parser.add_argument("--bertscore-layer", type=int)
parser.add_argument("--thresholds", type=float, nargs="+", default=[0.5, 0.6, 0.7, 0.8, 0.9])
parser.add_argument("--small", action="store_true", help="24 rows a split, one epoch and one seed")
options = parser.parse_args()

data = load_dataset("json", data_dir=options.folder).select_columns(["abstract", "title"])
if options.small:
    data = DatasetDict({name: split.take(min(24, len(split))) for name, split in data.items()})


def fit(rows, seed):
    """The paper's settings: 3 epochs, batches of 4, 256 tokens, 5 beams, and the best epoch by validation."""
    transformers.set_seed(seed)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)

    def encode(split):
        return split.map(
            lambda batch: tokenizer(batch["abstract"], text_target=batch["title"], truncation=True, max_length=256),
            batched=True,
        )

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.Seq2SeqTrainingArguments(
            folder,
            num_train_epochs=1 if options.small else 3,
            per_device_train_batch_size=4,
            learning_rate=4e-5,
            seed=seed,
            eval_strategy="epoch",
            save_strategy="epoch",
            save_total_limit=1,
            load_best_model_at_end=True,
            predict_with_generate=True,
            generation_num_beams=5,
            generation_max_length=32,
        )
        collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
        trainer = transformers.Seq2SeqTrainer(
            model, arguments, collator, encode(rows), encode(data["validation"]), tokenizer
        )
        trainer.train()
    return trainer, encode


def train(rows, seed):
    trainer, encode = fit(rows, seed)
    metric = hfs.TitleQuality(bertscore=options.bertscore_model, bertscore_layer=options.bertscore_layer)
    trainer.compute_metrics = metric.for_trainer(trainer.processing_class, data["test"])
    return trainer.predict(encode(data["test"])).metrics


def regenerated(kept, **rule):
    """The paper's rule: the best beam replaces every title that fails, whatever it scores itself."""

    def rows(seed):
        trainer, _ = fit(kept, seed)
        return hfs.augment_with_generated(
            scored, trainer.model, trainer.processing_class, on_unsupported="replace", candidates=1, **rule
        )

    return rows


entailment = hfs.Entailment(model=options.nli_model)
scored = hfs.score(data["train"], hfs.RougeRecall(), entailment)
subsets = {"filtered, NLI": hfs.select(scored, "entailed", threshold=1)}
subsets["regenerated, NLI"] = regenerated(subsets["filtered, NLI"], by=entailment)
for k in options.thresholds:
    subsets[f"filtered, {k}"] = hfs.select(scored, "rouge_recall", threshold=k)
    subsets[f"regenerated, {k}"] = regenerated(subsets[f"filtered, {k}"], threshold=k)
result = hfs.compare(subsets, full=scored, train=train, seeds=1 if options.small else 3, metric="test_rouge1")
print(result)
