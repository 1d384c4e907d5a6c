"""Tracking state in a Trainer's checkpoints.

It is a file in the checkpoint, written just before `trainer_state.json`, which names it. So it is there when the
checkpoint is, before older ones are deleted, and goes along when the checkpoint is copied or uploaded. `on_save` comes
too late for that, so for the length of the run we stand in for the `save_to_json` of the Trainer's state.
"""

import json
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from hf_selection.data.stored import check_format, from_json, to_json
from hf_selection.tracking.caller import resumed_checkpoints
from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.state import FORMAT, State
from hf_selection.tracking.tracker import FILE as FINAL_FILE

# It is safetensors, but servers such as vLLM would take a file with that suffix for a part of the model.
FILE = "hf_selection.tracking"
_KEY = "hf_selection.tracking"

_state_getters: dict[int, weakref.WeakMethod[Callable[[], State]]] = {}


@dataclass(frozen=True)
class _Reference:
    format: int
    started: float
    step: int

    @classmethod
    def to(cls, state: State) -> _Reference:
        return cls(FORMAT, state.progress.started, state.progress.step)


def save_along_with(trainer_state: TrainerState, get_state: Callable[[], State]) -> None:
    """From now on, write what the method `get_state` gives wherever the Trainer writes its own state."""
    _state_getters[id(trainer_state)] = weakref.WeakMethod(get_state)
    vars(trainer_state)["save_to_json"] = partial(_save_both, trainer_state)  # which leaves it fit for pickling


def stop_saving(trainer_state: TrainerState) -> None:
    _state_getters.pop(id(trainer_state), None)
    vars(trainer_state).pop("save_to_json", None)
    _callback_states(trainer_state).pop(_KEY, None)


def _save_both(trainer_state: TrainerState, json_path: str) -> None:
    get_state = _state_getters.get(id(trainer_state), lambda: None)()
    if get_state is not None:
        state = get_state()
        state.save(Path(json_path).with_name(FILE))
        _callback_states(trainer_state)[_KEY] = json.loads(to_json(_Reference.to(state)))
    type(trainer_state).save_to_json(trainer_state, json_path)


def _callback_states(trainer_state: TrainerState) -> dict[str, object]:
    return vars(trainer_state)["stateful_callbacks"]


def resumed_state(trainer_state: TrainerState, output_dir: Path) -> State | None:
    """The tracking state of the checkpoint that the Trainer has just loaded, if it has one.

    Raises:
        TrackingError: It had one, and the file is gone.
    """
    callbacks = _callback_states(trainer_state)
    if _KEY not in callbacks:
        state = State.from_format_1(callbacks)
        for key in [key for key in callbacks if key.startswith("hf_selection.")]:
            del callbacks[key]  # or every later checkpoint would carry it along
        return state
    reference = from_json(callbacks[_KEY], _Reference)
    check_format(reference.format, FORMAT, "The tracking state")
    for folder in [*resumed_checkpoints(), output_dir / f"checkpoint-{trainer_state.global_step}"]:
        state = State.load(folder / FILE) if (folder / FILE).exists() else None
        if state is not None and (state.progress.started, state.progress.step) == (reference.started, reference.step):
            return state
    raise TrackingError(
        f"The checkpoint was tracked, but its file {FILE} is missing or is another run's. Copy the whole checkpoint, "
        f"or remove the entry {_KEY!r} from its {TRAINER_STATE_NAME} to track from here on."
    )


def latest_state(folder: Path) -> State:
    """The last state of the latest run in a Trainer's `output_dir`, or the state of one checkpoint.

    Raises:
        FileNotFoundError: There is none.
    """
    latest = None
    for state in _states_in(folder):
        if latest is None or _recency(state) > _recency(latest):
            latest = state
    if latest is None:
        trials = sorted(file.parent.name for file in folder.glob(f"*/{FINAL_FILE}"))
        hint = f" Those in it that have one: {', '.join(trials)}." if trials else ""
        raise FileNotFoundError(
            f"No tracking state in {folder}. Give the `output_dir` or a checkpoint of a tracked run.{hint}"
        )
    return latest


def _states_in(folder: Path) -> Iterator[State]:
    """The final state, and those of the checkpoints that may be later."""
    if (folder / FINAL_FILE).exists():
        yield State.load(folder / FINAL_FILE)
    references = {}
    for checkpoint in [folder, *folder.glob("checkpoint-*")]:
        callbacks = _stored_callback_states(checkpoint)
        if _KEY in callbacks and (checkpoint / FILE).exists():
            reference = from_json(callbacks[_KEY], _Reference)
            references[reference.started, reference.step] = checkpoint
        elif (state := State.from_format_1(callbacks)) is not None:
            yield state
    if references:
        yield State.load(references[max(references)] / FILE)


def _stored_callback_states(checkpoint: Path) -> dict[str, object]:
    try:
        return json.loads((checkpoint / TRAINER_STATE_NAME).read_bytes()).get("stateful_callbacks", {})
    except FileNotFoundError, json.JSONDecodeError:  # a kill interrupted this checkpoint
        return {}


def _recency(state: State) -> tuple[float, int]:
    """Format 1 has no time, and its final state no step, so the observations are counted."""
    return state.progress.started, int(state.totals.arrays["times_seen"].sum())
