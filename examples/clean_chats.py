"""From a chat file to a cleaner one, and a LoRA run on that which is tracked.

python examples/clean_chats.py FILE.jsonl [--model MODEL] [--out DIR]   (column: messages; needs `pip install trl peft`)
"""

import argparse

from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

import hf_selection as hfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--out", default="chats")
options = parser.parse_args()

chats = Dataset.from_json(options.file)
scored = hfs.score(hfs.deduplicate(chats, "messages"), hfs.Likelihood("messages", model=options.model))
clean = hfs.select(scored, "source_gain", threshold=0)  # under 0, an answer is likelier without its prompt
clean.select_columns(chats.column_names).to_json(f"{options.out}/clean.jsonl")
print(f"kept {len(clean)} of {len(chats)} chats; {sum(map(bool, clean['stops_short']))} of them stop short")

forgetting = hfs.ForgettingCallback()
arguments = SFTConfig(options.out, num_train_epochs=1, packing=True, learning_rate=2e-4, bf16=False)
lora = LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
SFTTrainer(options.model, arguments, train_dataset=clean, peft_config=lora, callbacks=[forgetting]).train()
hfs.report(forgetting.add_columns(clean), f"{options.out}/report.html", full=scored)
