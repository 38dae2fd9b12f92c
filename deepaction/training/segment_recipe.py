"""Every entry of a segmentation recipe. docs/training.md explains them."""

import math
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal

from deepaction.episode import Settings
from deepaction.errors import InputError
from deepaction.organs import ORGANS
from deepaction.segmentation.detector import DetectorSpec
from deepaction.segmentation.model import ModelSpec
from deepaction.segmentation.observation import LevelSpec
from deepaction.segmentation.preprocessing import Preprocessing


@dataclass(frozen=True)
class Augmentation:
    """`affine`, `bending` and `noise` scale their random ranges; the rest are the share of episodes that get each."""

    affine: float = 1.0
    bending: float = 1.0
    noise: float = 1.0
    lobes: float = 0.5  # one end of the organ drawn out or pushed in
    contrast: float = 0.8
    unenhanced: float = 0.12
    organ_contrast: float = 0.15  # arterial phase, fat, iron
    tumours: float = 0.25
    look_alikes: float = 0.3  # neighbours as bright as the organ
    fluid: float = 0.05
    thick_slices: float = 0.15
    narrow_window: float = 0.3
    cut: float = 0.2
    lipiodol: float = 0.0
    metal: float = 0.0
    bulging_tumours: float = 0.0
    resections: float = 0.0
    low_dose: float = 0.0  # the noise of thin slices
    synthetic_mri: float = 0.0  # of the episodes on a CT
    gamma: float = 0.0  # a bent response curve
    bias_field: float = 0.0
    inversion: float = 0.0
    shuffled_tissues: float = 0.0

    def for_modality(self, modality: str) -> "Augmentation":
        """An MRI has no contrast phase to take away, and is not clipped."""
        return (
            self
            if modality == "CT"
            else replace(self, unenhanced=0, fluid=0, lipiodol=0, metal=0, narrow_window=0, low_dose=0, synthetic_mri=0)
        )


@dataclass(frozen=True)
class ActorTraining:
    steps: int
    batch: int = 4
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    episode_steps: int = 10
    demonstrated: float = 0.03  # DAGGER: the demonstrator's share of the moves falls to 0 over this share of the steps
    revisited: float = 0.0  # DAGGER: the share of examples that are drawn from the states gathered before
    pinned: float = 0.2  # the share of episodes with corrections
    prompted: float = 0.0  # the share of episodes with clicks in and beside the organ
    episodes_per_scan: int = 1  # episodes, each distorted anew, that share one augmented scan
    targets: Literal["limited", "unit sphere"] = "limited"  # how the demonstrator's non-rigid action is normalised
    # Weights in the loss.
    rigid: float = 0.1  # Eq. 10
    non_rigid: float = 0.0  # Eq. 10
    norm: float = 0.0  # Eq. 10, λ1
    distance: float = 1.0  # Eq. 11, λ2
    correspondence: float = 0.0
    inside: float = 6.0
    regularity: float = 6.0


@dataclass(frozen=True)
class ValueTraining:
    steps: int
    batch: int = 16
    learning_rate: float = 3e-3
    gamma: float = 0.4
    epsilon: float = 0.5
    target_every: int = 25  # steps between copies to the target network
    actor_every: int = 8  # steps between DDPG updates of the actor; 0 for none
    actor_learning_rate: float = 1e-5


@dataclass(frozen=True)
class LevelRecipe:
    network: LevelSpec
    actor: ActorTraining
    value: ValueTraining
    polish: ActorTraining | None = None  # a second round for the actor, with other settings

    @property
    def rounds(self) -> dict[str, ActorTraining]:
        return {"actor": self.actor} | ({"polish": self.polish} if self.polish else {})


@dataclass(frozen=True)
class DetectorRecipe:
    steps: int
    network: DetectorSpec = field(default_factory=DetectorSpec)
    batch: int = 4  # whole scans in a step, and as many slabs
    learning_rate: float = 4e-3
    held_out: tuple[str, ...] = ()  # patients that it never learns from, and on whom the model is calibrated
    removable: tuple[str, ...] = ()  # organs that a patient may live without, which are painted out at times
    with_masses: tuple[str, ...] = ()  # organs from which a tumour is made to hang at times
    synthetic_mri: float = 0.2  # the share of CT samples that are given an MRI's contrast
    emphasis: dict[str, float] = field(default_factory=dict)  # pattern of patients' names -> how often
    calibration_samples: int = 600

    def weight_of(self, patient: str) -> float:
        return math.prod(times for pattern, times in self.emphasis.items() if fnmatchcase(patient, pattern))


@dataclass(frozen=True)
class SegmentRecipe:
    task: Literal["segment"]
    organs: tuple[str, ...]
    labels: dict[str, tuple[int, ...]]  # the label values of each organ that the detector learns
    window: tuple[float, float]
    settings: Settings
    detector: DetectorRecipe
    levels: tuple[LevelRecipe, ...]
    training_beta: float | None = None  # the β that varies in training, if it is not that of `settings`
    preprocessing: Preprocessing = "window"
    agent_window: tuple[float, float] | None = None  # the agents', if it is not the detector's
    start_from: str | None = None  # a model whose networks are trained on, where they have the same shape
    start_share: float = 0.0  # of that model's actors in the final ones, which are a weighted mean
    emphasis: dict[str, float] = field(default_factory=dict)  # organ, or pattern of patients' names -> how often
    seed: int = 0
    validation: tuple[str, ...] = ()
    train_on_validation: bool = False
    template_rounds: int = 3
    template_cases: int = 50
    calibration_cases: int = 8  # for each organ of each validation patient
    check_below_dice: float = 93.5
    augmentation: Augmentation = field(default_factory=Augmentation)
    card: dict[str, str] = field(default_factory=dict)
    data_sets: dict[str, str] = field(default_factory=dict)  # start of the patients' names -> credit and terms

    def __post_init__(self) -> None:
        subdivisions = [level.network.subdivisions for level in self.levels]
        steps = [self.detector.steps + bool(self.start_from)]
        steps += [level.value.steps for level in self.levels]
        steps += [actor.steps for level in self.levels for actor in level.rounds.values()]
        detector = self.detector
        positive = [*detector.emphasis.values(), detector.batch, detector.learning_rate]
        positive += [self.beta, detector.network.voxel_mm, detector.network.width]
        for level in self.levels:
            network, value = level.network, level.value
            positive += [network.voxel_mm, network.width, network.beta_share]
            positive += [value.batch, value.learning_rate, value.target_every, value.actor_learning_rate]
            for actor in level.rounds.values():
                positive += [actor.batch, actor.learning_rate, actor.episode_steps, actor.episodes_per_scan]
        for holds, rule in (
            (self.organs and self.labels.keys() >= set(self.organs), "each of `organs` needs an entry in `labels`"),
            (
                self.labels.keys() >= {*detector.removable, *detector.with_masses},
                "each of `removable` and `with_masses` needs an entry in `labels`",
            ),
            (all(low < high for low, high in (self.window, self.sampled_window)), "`window` must go from low to high"),
            (subdivisions and subdivisions == sorted(subdivisions), "`levels` must go from coarse to fine"),
            (all(2 <= count <= 6 for count in subdivisions), "`subdivisions` must be from 2 to 6"),
            (
                min(*steps, self.template_rounds, self.template_cases) >= 1,
                "`steps` and `template_...` must be at least 1",
            ),
            (all(0 <= level.value.gamma < 1 for level in self.levels), "`gamma` must be from 0 to below 1"),
            (min(positive) > 0, "sizes, batches, learning rates, `episode_steps` and `target_every` must be above 0"),
            (
                all(any(-16 <= mm <= -4 for mm in level.network.profile_mm) for level in self.levels),
                "`profile_mm` needs a sample from -16 to -4",
            ),
            (0 <= self.start_share < 1, "`start_share` must be from 0 to below 1"),
            (0 <= detector.synthetic_mri <= 1, "`synthetic_mri` must be from 0 to 1"),
            (min([self.seed, *self.emphasis.values()]) >= 0, "`seed` and `emphasis` must not be negative"),
            (
                self.preprocessing != "window" or not self.augmentation.synthetic_mri,
                'under `augmentation`, `synthetic_mri` needs preprocessing = "normalised"',
            ),
            (self.preprocessing == "window" or not self.agent_window, '`agent_window` needs preprocessing = "window"'),
            (
                all(x.network.prompts or not actor.prompted for x in self.levels for actor in x.rounds.values()),
                "`prompted` needs a `network` with `prompts = true`",
            ),
        ):
            if not holds:
                raise InputError(f"In the recipe: {rule}.")

    @property
    def sampled_window(self) -> tuple[float, float]:
        return self.agent_window or self.window

    def weight_of(self, patient: str, organ: str) -> float:
        """The weight with which this organ of this patient is drawn for the agents' training."""
        return math.prod(times for name, times in self.emphasis.items() if name == organ or fnmatchcase(patient, name))

    @property
    def beta(self) -> float:
        """In training."""
        return self.settings.beta if self.training_beta is None else self.training_beta

    @property
    def model_spec(self) -> ModelSpec:
        levels = tuple(level.network for level in self.levels)
        return ModelSpec(
            self.organs,
            (*self.labels,),
            self.window,
            self.settings,
            levels,
            self.check_below_dice,
            self.preprocessing,
            self.agent_window,
            len(ORGANS),
            detector=self.detector.network,
        )
