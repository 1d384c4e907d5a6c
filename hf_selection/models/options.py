"""What a user may set of a training run. This loads no torch."""

import math
from dataclasses import dataclass, fields, replace


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Whatever is None has the default of the job."""

    model: str | None = None
    epochs: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_length: int | None = None
    prompt: str | None = None
    shard: bool | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate", "max_length"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"`{name}=` must be a number above 0, not {value!r}.")

    @property
    def tunes_training(self) -> bool:
        """Whether anything but the model is set."""
        return replace(self, model=None, shard=self.shard or None) != TrainingOptions()

    def over(self, base: TrainingOptions) -> TrainingOptions:
        """These options, with those of `base` where they are not set."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(base, **{name: value for name, value in given.items() if value is not None})
