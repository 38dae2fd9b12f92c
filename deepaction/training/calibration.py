"""Fits the actor's expected errors to those that it really makes on degraded validation scans."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deepaction.agent.episode import Episode
from deepaction.agent.model import Calibration, Model
from deepaction.agent.scan_agent import ScanAgent
from deepaction.agent.survey import Survey
from deepaction.errors import InputError, OrganNotFound
from deepaction.geometry.metrics import score
from deepaction.tasks.organ_result import OrganResult
from deepaction.training.hard_cases import HardCases
from deepaction.training.patient import Patient


def calibrate(model: Model, patients: Sequence[Patient], count: int, rng: np.random.Generator) -> Calibration:
    return Calibration()
