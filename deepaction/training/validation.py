"""The scores on the validation curve. Each is empty if there are no validation patients."""

from collections.abc import Sequence

import numpy as np

from deepaction.episode import Episode
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.model import Model
from deepaction.segmentation.pose import Pose
from deepaction.segmentation.scan_agent import ScanAgent
from deepaction.training.patient import Patient

_OFFSETS_MM = ((10, -10, 10), (-25, 20, -20))


def upright(model: Model, patient: Patient) -> DetectedScan:
    """The scan as its header has it, for scoring an agent while there is no detector yet."""
    detected = DetectedScan(model, patient.scan, patient.modality)
    detected.pose = Pose()
    return detected


def agent_scores(
    model: Model, patients: Sequence[Patient], schedule: Sequence[int], by_value: bool = False
) -> dict[str, float]:
    """Dice from starts beside the organ, after the given number of steps on each level."""
    scores = []
    for patient, organ in ((one, name) for one in patients for name in one.fits):
        agent = ScanAgent(model, organ, upright(model, patient))
        for offset in _OFFSETS_MM:
            episode = Episode(agent)
            episode.place(patient.fits[organ].mean(0).numpy() + offset)
            for level, steps in enumerate(schedule):
                for _ in range(steps):
                    state = episode.state if episode.state.level == level else agent.refine(episode.state)
                    episode.take(agent.propose(state, agent.settings.beta), None if by_value else "non_rigid")
            scores.append(dice(rasterise(episode.state.mesh, patient.scan), patient.masks[organ]))
    return {"dice": float(np.mean(scores)), "worst_dice": min(scores)} if scores else {}
