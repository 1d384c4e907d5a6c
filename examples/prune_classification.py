"""A usual classification script with one callback added; then a second run on half the rows.

python examples/prune_classification.py FILE.jsonl [--model MODEL] [--out DIR]      (columns: text, label)
"""

import argparse

from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

import hf_selection as hfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--learning-rate", type=float, default=1e-4)
parser.add_argument("--out", default="classifier")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
data = Dataset.from_json(options.file).class_encode_column("label").train_test_split(0.1, seed=0)
data = data.map(lambda batch: tokenizer(batch["text"], truncation=True), batched=True)


def train(rows, callbacks=None):
    set_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        options.model, num_labels=rows.features["label"].num_classes
    )
    arguments = TrainingArguments(
        options.out, learning_rate=options.learning_rate, num_train_epochs=4, save_strategy="no"
    )
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=callbacks)
    trainer.train()
    output = trainer.predict(data["test"])
    return (output.predictions.argmax(1) == output.label_ids).mean()


forgetting = hfs.ForgettingCallback()
print(f"all rows: {train(data['train'], [forgetting]):.3f}")

tracked = forgetting.add_columns(data["train"])
for row in tracked.sort("margin").take(5):
    print(f"likely wrong: {tracked.features['label'].int2str(row['label'])}: {row['text']}")

kept = hfs.prune(tracked, fraction=0.5, label="label")
print(f"half the rows: {train(kept):.3f}")
hfs.report(kept, f"{options.out}/report.html", full=tracked)
