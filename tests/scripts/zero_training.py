"""The callbacks, generation, fine-tuning and `compare` under a stage of DeepSpeed's ZeRO, in two CPU processes."""

import sys
from pathlib import Path

import oracle
import tiny
import torch
import transformers
from accelerate import DistributedType, PartialState
from accelerate.utils import gather_object

import hf_selection as hfs
from hf_selection.data.defaults import FINETUNING
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.finetuning import Finetuning

folder, llama, stage = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
config = {"zero_optimization": {"stage": stage}, "zero_allow_untested_optimizer": True}
config |= dict.fromkeys(["train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"], "auto")
# accelerate takes a process without an accelerator to be alone, unless it is told to use the CPU and so no DeepSpeed.
PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.NO)
ZERO = {"deepspeed": config, "use_cpu": False, "optim": "adamw_torch", "dataloader_pin_memory": False}
rows, whole = oracle.rows(lambda ids, _: ids), transformers.AutoModelForCausalLM.from_pretrained(llama)


def trained(dataset=rows, callbacks=(), **arguments):
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    trainer = oracle.trainer(folder, dataset, model, callbacks, judge=oracle.judge_next_tokens, **ZERO | arguments)
    trainer.train()
    assert trainer.is_deepspeed_enabled and trainer.args.world_size == 2
    return trainer


def titles(model):
    options = {"on_unsupported": "replace", "max_new_tokens": 4}
    return hfs.augment_with_generated(tiny.pairs(), model, tiny.tokenizer(), **options)["title"][:]


wanted = titles(whole)
trainer = trained(callbacks=[hfs.ResamplingCallback(), forgetting := hfs.ForgettingCallback()])
oracle.assert_agrees(forgetting, gather_object(trainer.looks), rows)
assert titles(trained(learning_rate=0, max_steps=1).model) == wanted


def train(dataset, seed, max_steps=-1):
    return trained(dataset, max_steps=max_steps, num_train_epochs=1).state.global_step


result = hfs.compare({"few": rows.take(16)}, full=rows, train=train, seeds=1)
assert result.subsets["few"].controls["steps"] == "all rows, 2 steps"


class UnderZero(Finetuning):
    """What `accelerate launch --use_deepspeed` gives on GPUs."""

    is_sharded = True

    def _arguments(self, kind, *arguments, **more):
        return super()._arguments(lambda **ours: kind(**ours | ZERO), *arguments, **more)


settings = FINETUNING._replace(epochs=3, learning_rate=0.03)
run = UnderZero(model=Checkpoint(llama), hyperparameters=settings, source="abstract", target="title")
model = run.run(tiny.pairs(16), tiny.pairs(8, seed=1))
assert model.lm_head.weight.shape == whole.lm_head.weight.shape and not torch.equal(
    model.lm_head.weight, whole.lm_head.weight
)
assert len(titles(model)) == 23
model.save_pretrained(folder / "model")
print("agreed")
