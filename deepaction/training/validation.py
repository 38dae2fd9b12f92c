"""The scores on the validation curve. Each is empty if there are no validation patients."""

from collections.abc import Sequence

import numpy as np

from deepaction.agent.episode import Episode
from deepaction.agent.model import Model
from deepaction.agent.scan_agent import ScanAgent
from deepaction.agent.survey import Survey
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.training.patient import Patient

_OFFSETS_MM = ((10, -10, 10), (-25, 20, -20))


def locator_scores(model: Model, patients: Sequence[Patient]) -> dict[str, float]:
    misses = [
        np.linalg.norm(centre - patient.points_in(organ).mean(0).numpy())
        for patient in patients
        for centre, organ in zip(Survey(model, patient.scan).findings.centres, model.spec.located, strict=True)
        if organ in patient.masks
    ]
    return {"miss_mm": float(np.mean(misses)), "worst_miss_mm": float(np.max(misses))} if misses else {}


def inspector_scores(model: Model, patients: Sequence[Patient]) -> dict[str, float]:
    """The chance that it gives each labelled organ of being there."""
    chances = [
        chance
        for patient in patients
        for chance, organ in zip(Survey(model, patient.scan).findings.present, model.spec.located, strict=True)
        if organ in patient.masks
    ]
    return {"present": float(np.mean(chances)), "least_present": float(np.min(chances))} if chances else {}


def agent_scores(
    model: Model, patients: Sequence[Patient], schedule: Sequence[int], by_value: bool = False
) -> dict[str, float]:
    """Dice from starts beside the organ, after the given number of steps on each level."""
    scores = []
    for patient, organ in ((one, name) for one in patients for name in one.fits):
        agent = ScanAgent(model, organ, Survey(model, patient.scan))
        for offset in _OFFSETS_MM:
            episode = Episode(agent)
            episode.place(patient.fits[organ].mean(0).numpy() + offset)
            for level, steps in enumerate(schedule):
                for _ in range(steps):
                    state = episode.state if episode.state.level == level else agent.refine(episode.state)
                    episode.take(agent.propose(state, agent.settings.beta), None if by_value else "non_rigid")
            scores.append(dice(rasterise(episode.state.mesh, patient.scan), patient.masks[organ]))
    return {"dice": float(np.mean(scores)), "worst_dice": min(scores)} if scores else {}
