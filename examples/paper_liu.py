"""Tables 3 and 4 of Liu et al.: a Siamese BiLSTM under a stock Trainer, on all rows and on each selection.

python examples/paper_liu.py FOLDER [--fractions 0.4 0.5 0.6 0.7] [--small]

FOLDER has train and validation files in JSON Lines, with the columns question, answer and label (0 or 1).
"""

import argparse
import re
import tempfile
from collections import Counter

import numpy as np
import torch
from datasets import DatasetDict, load_dataset
from transformers import Trainer, TrainingArguments, set_seed

import hf_selection as hfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--fractions", type=float, nargs="+", default=[0.4, 0.5, 0.6, 0.7])
parser.add_argument("--epochs", type=int, default=30, help="the tracked run takes a third as many, and at least 2")
parser.add_argument("--embeddings", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
parser.add_argument("--small", action="store_true", help="1,000 rows a split, two epochs and one seed")
options = parser.parse_args()
PAIR, LONGEST, EPOCHS = ["question", "answer"], 100, 2 if options.small else options.epochs

data = load_dataset("json", data_dir=options.folder)
if options.small:
    data = DatasetDict({name: split.take(min(1000, len(split))) for name, split in data.items()})


def words(text):
    return re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", text.lower())[:LONGEST]


counts = Counter(word for name in PAIR for text in data["train"][name][:] for word in words(text))
IDS = {word: number for number, word in enumerate((word for word, count in counts.items() if count > 1), 2)}
data = data.map(lambda row: {f"{name}_ids": [IDS.get(word, 1) for word in words(row[name])] or [1] for name in PAIR})
data = data.map(lambda row: {"length": len(row["answer_ids"])})
POSITIVE_SHARE = float(np.mean(data["train"]["label"][:]))


class Siamese(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(len(IDS) + 2, 50, padding_idx=0)
        self.lstm = torch.nn.LSTM(50, 50, batch_first=True, bidirectional=True)
        self.offset = torch.nn.Parameter(torch.tensor(0.8))

    def encode(self, ids):
        return self.lstm(self.embedding(ids))[0].masked_fill(ids[..., None] == 0, -1).amax(1)

    def forward(self, question_ids, answer_ids, labels):
        score = 10 * (torch.cosine_similarity(self.encode(question_ids), self.encode(answer_ids)) - self.offset)
        weight = torch.tensor((1 - POSITIVE_SHARE) / POSITIVE_SHARE)  # or a rare class would never be predicted
        loss = torch.nn.functional.binary_cross_entropy_with_logits(score, labels.float(), pos_weight=weight)
        return {"loss": loss, "score": score}


def collate(rows):
    ids = {f"{name}_ids": [torch.tensor(row[f"{name}_ids"]) for row in rows] for name in PAIR}
    padded = {name: torch.nn.utils.rnn.pad_sequence(values, batch_first=True) for name, values in ids.items()}
    return padded | {"labels": torch.tensor([row["label"] for row in rows])}


def train(rows, seed, epochs=EPOCHS, callbacks=None):
    set_seed(seed)
    columns = ["question_ids", "answer_ids", "label", "length"]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=epochs,
            per_device_train_batch_size=128,
            per_device_eval_batch_size=128,
            learning_rate=5e-3,
            seed=seed,
            train_sampling_strategy="group_by_length",
            remove_unused_columns=False,
            save_strategy="no",
        )
        trainer = Trainer(Siamese(), arguments, collate, rows.select_columns(columns), callbacks=callbacks)
        trainer.train()
        output = trainer.predict(data["validation"].select_columns(columns))
    said, true = output.predictions > 0, output.label_ids == 1
    hits = (said & true).sum()
    return {"f1": 2 * hits / (said.sum() + true.sum()), "accuracy": (said == true).mean(), "recall": hits / true.sum()}


def forgotten(seed):
    forgetting = hfs.ForgettingCallback(lambda outputs, labels: (outputs["score"] > 0) == (labels == 1))
    train(data["train"], seed, max(2, EPOCHS // 3), [forgetting])
    return hfs.prune(forgetting.add_columns(data["train"]), method="forgotten")


def by(scorer, column, fraction, keep):
    return lambda seed: hfs.select(hfs.score(data["train"], scorer), column, fraction=fraction, keep=keep, seed=seed)


subsets, covariance = {"forgetting": forgotten}, hfs.Covariance(PAIR, model=options.embeddings)
for fraction in options.fractions:
    subsets[f"TF-IDF, {fraction}"] = by(hfs.Tfidf(PAIR), "tfidf", fraction, "lowest")
    for keep in ("lowest", "highest"):
        subsets[f"covariance, {keep} {fraction}"] = by(covariance, "covariance_rank", fraction, keep)
result = hfs.compare(subsets, full=data["train"], train=train, seeds=1 if options.small else 3)
print(result)
