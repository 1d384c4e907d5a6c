"""Glazkova's method in your own script: score, filter, train, regenerate, train again.

python examples/curate_titles.py [FOLDER with train.jsonl and validation.jsonl] [--model MODEL] [--out DIR]
"""

import argparse
from importlib.resources import files

from datasets import load_dataset
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

import hf_selection as hfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default=str(files("hf_selection") / "sample"))
parser.add_argument("--model", default="google-t5/t5-small")
parser.add_argument("--out", default="titles")
options = parser.parse_args()

data = load_dataset("json", data_dir=options.data)
tokenizer = AutoTokenizer.from_pretrained(options.model)
PROMPT = "summarize: {source}"


def tokenize(batch):
    inputs = [PROMPT.format(source=abstract) for abstract in batch["abstract"]]
    return tokenizer(inputs, text_target=batch["title"], truncation=True, max_length=256)


def train(rows):
    model = AutoModelForSeq2SeqLM.from_pretrained(options.model)
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(
            options.out,
            learning_rate=3e-4,
            per_device_train_batch_size=4,
            predict_with_generate=True,
            generation_max_length=32,
            save_strategy="no",
        ),
        data_collator=DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=rows.map(tokenize, batched=True),
        eval_dataset=data["validation"].map(tokenize, batched=True),
        compute_metrics=hfs.TitleQuality().for_trainer(tokenizer, data["validation"]),
    )
    trainer.train()
    return trainer


scored = hfs.score(data["train"], hfs.RougeRecall("abstract", "title"))
kept = hfs.select(scored, by="rouge_recall", threshold=0.8)
curated = hfs.augment_with_generated(scored, train(kept).model, tokenizer, prompt=PROMPT, on_unsupported="drop")

print(f"{len(scored)} rows in, {len(kept)} kept, {sum(curated['generated'])} regenerated")
print(train(curated).evaluate())
hfs.report(curated, f"{options.out}/report.html", full=scored)
