"""Causal fine-tuning with TRL and one callback added; then half the rows, saved for the next run.

python examples/prune_causal.py FILE.jsonl [--model MODEL] [--out DIR]      (column: text; needs `pip install trl`)
"""

import argparse

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

import hf_selection as hfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--out", default="causal")
options = parser.parse_args()

rows = Dataset.from_json(options.file).select_columns("text")
forgetting = hfs.ForgettingCallback()
arguments = SFTConfig(options.out, num_train_epochs=1, bf16=False, save_strategy="no")
SFTTrainer(options.model, arguments, train_dataset=rows, callbacks=[forgetting]).train()

kept = hfs.prune(forgetting.add_columns(rows), fraction=0.5)
kept.to_json(f"{options.out}/kept.jsonl")
print(f"kept {len(kept)} of {len(rows)} rows")
