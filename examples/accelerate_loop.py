"""A plain accelerate loop. The lines marked with + track it; the one marked with ++ lets that resume.

accelerate launch examples/accelerate_loop.py FILE.jsonl [--model MODEL] [--out DIR] [--epochs N]

The file has the columns text and label. A run goes on from the last epoch that it finds in DIR.
"""

import argparse
from pathlib import Path

import torch
from accelerate import Accelerator
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, set_seed

import hf_selection as hfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--out", type=Path, default="loop")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--learning-rate", type=float, default=1e-4)
options = parser.parse_args()

accelerator = Accelerator(cpu=not torch.accelerator.is_available())
set_seed(0)
with accelerator.main_process_first():
    rows = Dataset.from_json(options.file).class_encode_column("label")
tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=rows.features["label"].num_classes)


def collate(positions):
    examples = rows[positions]
    batch = tokenizer(examples["text"], padding=True, truncation=True, return_tensors="pt")
    return torch.tensor(positions), {**batch, "labels": torch.tensor(examples["label"])}


loader = DataLoader(range(len(rows)), batch_size=16, shuffle=True, collate_fn=collate)
optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

tracker = hfs.Tracker(rows)  # +
accelerator.register_for_checkpointing(tracker)  # ++

epochs_done = len(list(options.out.glob("epoch-*")))
if epochs_done:
    accelerator.load_state(options.out / f"epoch-{epochs_done}")
model.train()
for epoch in range(epochs_done, options.epochs):
    for positions, batch in loader:
        outputs = model(**batch)
        tracker.update(positions, outputs, batch["labels"])  # +
        accelerator.backward(outputs.loss)
        optimizer.step()
        optimizer.zero_grad()
    accelerator.save_state(options.out / f"epoch-{epoch + 1}")

tracked = tracker.add_columns(rows)  # +
if accelerator.is_main_process:
    tracked.to_json(options.out / "tracked.jsonl")
    for row in tracked.sort("margin").take(5):
        print(f"likely wrong: {tracked.features['label'].int2str(row['label'])}: {row['text']}")
accelerator.end_training()
