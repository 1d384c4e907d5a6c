"""What both callbacks do with the Trainer's events: pass them to the run that they share."""

from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_selection.tracking.heads import Correct
from hf_selection.tracking.run import TrackedRun
from hf_selection.tracking.tracker import Tracker, head_for


class TrackingCallback(TrainerCallback):
    """An option that one callback of a Trainer sets holds for all of them."""

    def __init__(
        self, correct: Correct | None = None, *, token_share: float | None = None, shift: bool | None = None
    ) -> None:
        self._head = head_for(correct, token_share, shift)
        self._run: TrackedRun | None = None
        self._tracker: Tracker | None = None

    @property
    def tracker(self) -> Tracker:
        """The `Tracker` of the current or the last run.

        Raises:
            ValueError: There was none yet.
        """
        if self._tracker is None:
            raise ValueError("Nothing was tracked yet. Pass this callback to a Trainer, and train.")
        return self._tracker

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        processor = kwargs.get("processing_class")
        self._run = TrackedRun.join(self, args, state, kwargs["model"], kwargs["train_dataloader"], processor)
        self._tracker = self._run.tracker
        self._tracker.head.adopt(self._head)

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if run := self._run_to_lead():
            run.begin_step()

    def on_substep_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if run := self._run_to_lead():
            run.end_micro_batch(is_last=False)

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if run := self._run_to_lead():
            run.end_micro_batch(is_last=True)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if run := self._run_to_lead():
            run.end_step()
            run.prepare_for_saving(control)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if run := self._run_to_lead():
            run.prepare_for_saving(control)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if run := self._run_to_lead():
            run.mend_checkpoint()

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if run := self._run_to_lead():
            run.tracker.synchronize()
            run.end()
        self._run = None

    def _run_to_lead(self) -> TrackedRun | None:
        return self._run if self._run is not None and self._run.is_led_by(self) else None
