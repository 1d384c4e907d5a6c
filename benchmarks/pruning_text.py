"""`prune` without labels against a random half: the held-out loss of a language model tuned on arXiv titles."""

import tempfile

import numpy as np
import torch
import transformers
from common import RESULTS, corpus, kept, show

import hf_selection as hfs
from hf_selection.models.devices import has_bf16

MODEL = "distilbert/distilgpt2"
BF16 = has_bf16(torch.device("cpu"))
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)


def encoded(rows):
    def encode(row):
        ids = tokenizer(tokenizer.bos_token + row["title"] + tokenizer.eos_token).input_ids
        return {"input_ids": ids, "labels": ids}

    return rows.map(encode, remove_columns=rows.column_names)


def losses(rows, seed, callbacks=None):
    settings = {"num_train_epochs": 1, "per_device_train_batch_size": 16, "learning_rate": 2e-4, "bf16": BF16}
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch, use_cpu=True, save_strategy="no", seed=seed, train_sampling_strategy="group_by_length", **settings
        )
        model, collator = (
            transformers.AutoModelForCausalLM.from_pretrained(MODEL),
            transformers.DataCollatorForSeq2Seq(tokenizer),
        )
        trainer = transformers.Trainer(model, arguments, collator, rows, callbacks=callbacks)
        trainer.train()
        return trainer.evaluate(encoded(corpus("arxiv", "test").take(400)))["eval_loss"]


tokenizer.pad_token = tokenizer.eos_token
full, folder, forgetting = encoded(corpus("arxiv").take(1600)), RESULTS / "titles-lm/tracked", hfs.ForgettingCallback()
whole = kept("titles-lm/all", lambda: losses(full, 0, [forgetting]))
if not folder.exists():
    forgetting.save(folder)
tracked = hfs.ForgettingCallback.load(folder).add_columns(full)
show("training set", "held-out loss")
show("all rows", f"{whole:.3f}")
for name, choose in {"random half": hfs.select, "prune": hfs.prune}.items():
    runs = [
        kept(
            f"titles-lm/{name}-{seed}",
            lambda seed=seed, choose=choose: losses(choose(tracked, fraction=0.5, seed=seed), seed),
        )
        for seed in range(3)
    ]
    show(name, f"{np.mean(runs):.3f} ± {np.std(runs, ddof=1):.3f}")
