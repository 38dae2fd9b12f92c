"""The entries of a recipe whose task is "register"."""

from dataclasses import dataclass, field
from typing import Literal

from deepaction.episode import Settings
from deepaction.errors import InputError
from deepaction.registration.model import Sizes


@dataclass(frozen=True)
class Stage:
    steps: int
    learning_rate: float
    pairs: int  # simulated at a time: the descriptors get new ones after every checkpoint

    def __post_init__(self) -> None:
        if min(self.steps, self.learning_rate, self.pairs) <= 0:
            raise InputError(f"In the recipe: steps, learning_rate and pairs must be above 0, got {self}.")


@dataclass(frozen=True)
class ShiftRecipe:
    task: Literal["register"]
    sizes: Sizes
    settings: Settings
    descriptors: Stage
    actor: Stage
    validation_pairs: int
    seed: int = 0
    start_from: str | None = None  # a model file, or "shipped"
    real_share: float = 0.0  # of the training pairs
    scale_errors_on_real_pairs: bool = False  # with a real_share of 0; otherwise the validation patients set the scale
    validation_maps: tuple[str, ...] = ()
    unused_maps: tuple[str, ...] = ()  # kept for the final test
    card: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.real_share <= 1 or self.validation_pairs < 2:
            raise InputError("In the recipe: real_share must lie between 0 and 1, and validation_pairs be at least 2.")
