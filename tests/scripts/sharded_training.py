"""Both callbacks, generation and `compare` on models that FSDP2 has divided between two processes."""

import sys
from pathlib import Path

import oracle
import tiny
import torch
import transformers
from accelerate.utils import gather_object
from transformers.distributed import DistributedConfig

import hf_selection as hfs
from hf_selection.data.defaults import FINETUNING
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.finetuning import Finetuning
from hf_selection.models.sharding import is_sharded
from hf_selection.runtime import cache

folder, llama, bart = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
rows = oracle.rows(lambda ids, _: ids)


def sharded(kind=transformers.AutoModelForCausalLM, name=llama):
    model = kind.from_pretrained(name, distributed_config=DistributedConfig(fsdp_size=2))
    assert is_sharded(model)
    return model


callbacks = [hfs.ResamplingCallback(), forgetting := hfs.ForgettingCallback()]
trainer = oracle.trainer(
    folder, rows, sharded(), callbacks, judge=oracle.judge_next_tokens, save_strategy="epoch", save_only_model=True
)
trainer.train()
for callback in (forgetting, hfs.ForgettingCallback.load(folder / "checkpoint-15")):
    oracle.assert_agrees(callback, gather_object(trainer.looks), rows)


def titles(model):
    options = {"on_unsupported": "replace", "max_new_tokens": 4}
    return hfs.augment_with_generated(tiny.pairs(), model, tiny.tokenizer(), **options)["title"][:]


for kind, name in [(transformers.AutoModelForCausalLM, llama), (transformers.AutoModelForSeq2SeqLM, bart)]:
    assert titles(sharded(kind, name)) == titles(kind.from_pretrained(name))


def best_epoch(shard):
    """The validation loss rises again, as the model learns the training rows by heart."""
    settings = FINETUNING._replace(epochs=6, learning_rate=0.03)
    run = Finetuning(model=Checkpoint(llama), hyperparameters=settings, shard=shard, source="abstract", target="title")
    return run.run(tiny.pairs(16), tiny.pairs(8, seed=1), resumable=True)


with cache.job():
    torch.testing.assert_close(best_epoch(True).state_dict(), best_epoch(False).state_dict(), atol=2e-3, rtol=0)
print("agreed")
