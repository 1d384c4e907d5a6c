"""Checkpoints that let a pipeline's training run go on after a kill. Each machine keeps its own."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import save_model
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME
from transformers.utils import SAFE_WEIGHTS_NAME

from hf_selection.data.digests import digest
from hf_selection.runtime import cache, processes
from hf_selection.runtime.files import replacing


def checkpoint_folder(key: Callable[[], str]) -> Path:
    """This machine's folder for a run, which is deleted when the current job ends well.

    Args:
        key: Gives a digest of all that decides the run.
    """
    rank, count = processes.rank_and_count()
    first_here = rank - processes.local_rank()
    folder = None
    if rank == first_here:
        # With another number of processes, a step is another number of rows.
        folder = str(cache.progress_folder("runs", digest(key(), count, first_here)))
    return Path(processes.all_gather("checkpoint folder", folder)[first_here])


def last_whole_checkpoint(folder: Path) -> str | None:
    """The latest checkpoint that every machine has whole. Later ones are deleted, as the run will write them again."""
    steps = {int(path.name.removeprefix("checkpoint-")): path for path in folder.glob("checkpoint-*")}
    whole = [step for step, path in steps.items() if _is_whole(path)]
    everywhere = set.intersection(*map(set, processes.all_gather("whole checkpoints", whole)))
    last = max(everywhere, default=0)
    if processes.local_rank() == 0:
        for step, path in steps.items():
            if step > last:
                shutil.rmtree(path)
    return str(steps[last]) if last else None


class SaveWeightsOnEachMachine(TrainerCallback):
    """Under `save_on_each_node`, the Trainer leaves the weights to `save_pretrained`, which writes only on one."""

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        checkpoint = Path(str(args.output_dir), f"checkpoint-{state.global_step}")
        if args.should_save and not _has_weights(checkpoint):
            with replacing(checkpoint / SAFE_WEIGHTS_NAME) as draft:
                save_model(kwargs["model"], str(draft))


def _has_weights(checkpoint: Path) -> bool:
    return any(checkpoint.glob("model*.safetensors"))


def _is_whole(checkpoint: Path) -> bool:
    state = checkpoint / TRAINER_STATE_NAME  # the last file that the Trainer writes
    return _has_weights(checkpoint) and state.exists() and state.read_bytes().rstrip().endswith(b"\n}")
