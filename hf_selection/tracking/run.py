"""One call of `Trainer.train`, as a `Tracker` needs it: each forward pass paired with its rows, and checkpoints."""

import contextlib
import logging
import os
import weakref
from collections.abc import Mapping, Sized
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import IterableDataset
from transformers import (
    AutoTokenizer,
    PreTrainedTokenizerBase,
    Trainer,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer import TRAINER_STATE_NAME

from hf_selection.data.steps import RunSettings
from hf_selection.data.stored import public_name
from hf_selection.models.chat import answer_header
from hf_selection.models.sharding import splits_rows
from hf_selection.runtime.board import disconnect_at_exit
from hf_selection.tracking import checkpoints, loaders
from hf_selection.tracking.caller import calling
from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.forwards import Pass, batch_behind
from hf_selection.tracking.heads import Forward, Head
from hf_selection.tracking.objectives import objective_of
from hf_selection.tracking.observations import is_distributed
from hf_selection.tracking.packing import Packs
from hf_selection.tracking.signature import Signature, as_dataset
from hf_selection.tracking.state import State
from hf_selection.tracking.tokens import INPUT_IDS
from hf_selection.tracking.tracker import Tracker, fresh_state

logger = logging.getLogger(__name__)

_runs: weakref.WeakKeyDictionary[torch.nn.Module, TrackedRun] = weakref.WeakKeyDictionary()


@torch.compiler.disable
def _after_forward(
    module: torch.nn.Module, args: tuple[object, ...], kwargs: dict[str, object], outputs: object
) -> None:
    """A plain function without state, so that the model can still be compiled, copied and pickled."""
    model = module.module if isinstance(module, torch.nn.DataParallel) else module
    run = _runs.get(model)
    if run is not None and run.awaits_forward:
        seen = Pass(model, args, kwargs, outputs, torch.is_grad_enabled())
        with torch.no_grad():
            run.observe(seen)


class TrackedRun:
    """Feeds a tracker from the first forward pass of each micro-batch. All our callbacks in one Trainer share it."""

    def __init__(
        self,
        args: TrainingArguments,
        state: TrainerState,
        model: torch.nn.Module,
        loader: loaders.Loader,
        processor: object,
    ) -> None:
        _check_setup(args, model)
        loaders.tag_batches(loader)
        trainer = calling(Trainer)
        self.packs = Packs.of(as_dataset(loaders.dataset_of(loader)), args)
        self.tracker = _tracker_for(args, state, model, loader, processor, trainer, self.packs)
        self._objective = objective_of(trainer)
        self.callbacks: list[weakref.ref[object]] = []  # the first of them reports the Trainer's events
        self.awaits_forward = False
        self._args = args
        self._state = state
        self._step = 0
        self._is_mid_step = False
        self._saw_other_inputs = False
        # nn.DataParallel gives its replicas slices of the batch in threads, and joins their outputs itself.
        wrapped = trainer.model_wrapped if trainer is not None else model
        hooked = wrapped if isinstance(wrapped, torch.nn.DataParallel) else model
        others = self._objective.others if self._objective else ()
        self._hooks = [one.register_forward_hook(_after_forward, with_kwargs=True) for one in (hooked, *others)]
        _runs.update(dict.fromkeys(others, self))
        checkpoints.save_along_with(state, self._state_to_save)
        if is_distributed():
            disconnect_at_exit()

    @classmethod
    def join(
        cls,
        callback: object,
        args: TrainingArguments,
        state: TrainerState,
        model: torch.nn.Module,
        loader: loaders.Loader,
        processor: object,
    ) -> TrackedRun:
        """The run that is beginning."""
        run = _runs.get(model)
        if run is None or run._state is not state:
            if run is not None:  # left by a run that ended in an error
                run.end()
            run = _runs[model] = cls(args, state, model, loader, processor)
        run.callbacks.append(weakref.ref(callback))
        return run

    def is_led_by(self, callback: object) -> bool:
        return self.callbacks[0]() is callback

    def end(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self.awaits_forward = False
        checkpoints.stop_saving(self._state)
        for model in [model for model, run in _runs.items() if run is self]:
            del _runs[model]

    def begin_step(self) -> None:
        self._step = self._state.global_step + 1
        self._is_mid_step = True
        self.awaits_forward = True

    def observe(self, seen: Pass) -> None:
        """Take in a pass of the model, or of another module that its objective needs."""
        if self._objective is not None and self.tracker.head.correct is None:
            result = self._objective.watch(seen)
            self._saw_other_inputs = result is None
            if result is not None:
                self.tracker.record(result[0].rows, self._step, result[1])
                self._finish(result[0])
        elif seen.learns:
            self._observe_alone(seen)

    def _observe_alone(self, seen: Pass) -> None:
        tagged = batch_behind(seen.args, seen.kwargs)
        self._saw_other_inputs = tagged is None
        if tagged is None:
            return
        inputs = dict(tagged.batch) | {name: value for name, value in seen.kwargs.items() if isinstance(value, Tensor)}
        rows = tagged.rows
        lengths = None if tagged.lengths is None else [tagged.lengths]
        if self.packs is not None:
            rows, lengths = self.packs.rows_in(rows, len(inputs[INPUT_IDS]))
        self.tracker.observe(
            rows, self._step, Forward(seen.outputs, self._labels(inputs), seen.module, inputs, lengths)
        )
        self._finish(tagged)

    def _finish(self, tagged: loaders.TaggedBatch) -> None:
        loaders.claim(tagged)
        self.awaits_forward = False

    def end_micro_batch(self, *, is_last: bool) -> None:
        if self.awaits_forward and self._saw_other_inputs:
            raise TrackingError(
                "The model was called with other inputs than the batch's, so its outputs cannot be matched to rows. "
                "In `compute_loss`, pass the batch to the model once as it is: not reordered, joined or altered."
            )
        if self.awaits_forward:
            raise TrackingError(
                "The step ran no forward pass that could be seen. Call `model(...)`, not `model.forward(...)`."
            )
        self.awaits_forward = not is_last

    def end_step(self) -> None:
        self._is_mid_step = False
        self.tracker.end_step(self._step)

    def prepare_for_saving(self, control: TrainerControl) -> None:
        """Only one process writes a checkpoint, so all must have handed over their observations before."""
        if control.should_save or (control.should_evaluate and self._args.save_strategy == "best"):
            self.tracker.synchronize()

    def mend_checkpoint(self) -> None:
        """Complete a checkpoint that came without notice, because a later callback asked for it."""
        if self._is_mid_step or self.tracker.state.progress.step == self._state.global_step:
            return
        self.tracker.synchronize()
        file = Path(str(self._args.output_dir), f"checkpoint-{self._state.global_step}", TRAINER_STATE_NAME)
        if self._args.should_save and file.exists():
            draft = f"{file}.draft"
            self._state.save_to_json(draft)
            os.replace(draft, file)

    def _state_to_save(self) -> State:
        if not is_distributed() and not self._is_mid_step:
            self.tracker.synchronize()
        return self.tracker.state

    def _labels(self, inputs: Mapping[str, Tensor]) -> object:
        if self.tracker.head.correct is None and "labels" in inputs:
            return inputs["labels"]
        usual_names = [name for name in ("labels", "label", "shift_labels") if name in inputs]
        values = tuple(inputs[name] for name in self._args.label_names or usual_names[:1] if name in inputs)
        return values[0] if len(values) == 1 else values or None


def _check_setup(args: TrainingArguments, model: torch.nn.Module) -> None:
    parallelism = getattr(args, "parallelism_config", None)
    is_configured = any(getattr(parallelism, f"{kind}_enabled", False) for kind in ("tp", "cp", "sp"))
    if is_configured or splits_rows(model):
        raise TrackingError(
            "Tensor, pipeline, context and sequence parallelism share a row among processes. Use data parallelism."
        )


def _tracker_for(
    args: TrainingArguments,
    state: TrainerState,
    model: torch.nn.Module,
    loader: loaders.Loader,
    processor: object,
    trainer: Trainer | None,
    packs: Packs | None,
) -> Tracker:
    rows = loaders.dataset_of(loader)
    given = rows if trainer is None else trainer.train_dataset
    dataset = as_dataset(rows) if packs is None else packs.unpacked
    model_name = getattr(getattr(model, "config", None), "name_or_path", "")
    signature = None
    if dataset is not None:
        tokenizer = _tokenizer(processor, loader, model_name) if INPUT_IDS in dataset.column_names else None
        before = None if given is rows or packs is not None else as_dataset(given)
        end_token = getattr(getattr(processor, "tokenizer", processor), "eos_token", None)
        signature = Signature.of(dataset, before, tokenizer, end_token)
    elif isinstance(rows, Sized) and not isinstance(rows, IterableDataset):
        signature = Signature(len(rows))

    header = answer_header(processor) if isinstance(processor, PreTrainedTokenizerBase) else []
    tracker = Tracker.from_state(fresh_state(signature), Head(answer_header=header))
    stored = checkpoints.resumed_state(state, Path(str(args.output_dir)))
    if stored is not None:
        tracker.resume(stored, dataset)
    known_steps = tracker.state.progress.step
    if known_steps < state.global_step and state.is_world_process_zero:
        logger.warning("The checkpoint holds no tracking for steps %d to %d.", known_steps + 1, state.global_step)
    tracker.name = "ForgettingCallback"
    tracker.trained_on = rows
    tracker.state.progress.run = RunSettings(
        model=public_name(model_name) or type(model).__name__,
        steps=state.max_steps,
        batch_size=state.train_batch_size,
        learning_rate=args.learning_rate,
        seed=args.seed,
    )
    return tracker


def _tokenizer(processor: object, loader: loaders.Loader, model_name: str) -> PreTrainedTokenizerBase | None:
    """The Trainer's, the collator's, or the model's if it is on this machine. A wrong one would only match no row."""
    collator = loaders.collator_of(loader)
    holders = processor, collator, getattr(collator, "data_collator", None)
    for candidate in (processor, *(getattr(holder, "tokenizer", None) for holder in holders)):
        if isinstance(candidate, PreTrainedTokenizerBase):
            return candidate
    if model_name:
        with contextlib.suppress(Exception):  # whatever a model without a tokenizer makes it raise
            return AutoTokenizer.from_pretrained(model_name, local_files_only=True, trust_remote_code=False)
    return None
