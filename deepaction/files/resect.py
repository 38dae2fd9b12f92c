"""Folders of real MRI and ultrasound pairs with landmarks in both."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepaction.errors import InputError
from deepaction.files.images import image_stem
from deepaction.files.landmarks import read_landmarks


@dataclass(frozen=True)
class PairFiles:
    """The files of one MRI sequence of a patient, their sweep, and their landmarks."""

    patient: str
    sequence: str
    mri: Path
    ultrasound: Path
    landmarks: Path

    @property
    def name(self) -> str:
        return f"{self.patient} {self.sequence}"


def patient_of(path: Path) -> str:
    """`Case2-T1.nii.gz` and `case02/us.nii.gz` are both of `case02`."""
    found = re.match(r"(?i)case(\d+)", path.name) or re.match(r"(?i)case(\d+)$", path.parent.name)
    return f"case{int(found[1]):02}" if found else path.parent.name


def find_landmark_pairs(folder: Path) -> list[Path]:
    """The .tag files below `folder` that hold landmarks in both the MRI and the ultrasound."""
    return sorted(
        path for path in folder.rglob("*") if re.fullmatch(r"(?i)(.+-MRI-beforeUS|landmarks)\.tag", path.name)
    )


def read_landmark_pairs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The same (N, 3) landmarks in the MRI and in the ultrasound."""
    in_mri, in_ultrasound = (read_landmarks(path, second_volume=second).points for second in (False, True))
    if np.array_equal(in_mri, in_ultrasound):
        raise InputError(f"{path} must hold each landmark twice: in the MRI, then in the ultrasound.")
    return in_mri, in_ultrasound


def find_pairs(folder: Path) -> list[PairFiles]:
    """One pair for each MRI of each patient who also has a sweep and landmarks, at any depth below `folder`.

    RESECT's names are CaseN-T1, CaseN-FLAIR, CaseN-US-before and CaseN-MRI-beforeUS.tag. A folder for each patient
    with mri_*, us and landmarks.tag works too.
    """
    tags = {patient_of(path): path for path in find_landmark_pairs(folder)}
    images = [(path, image_stem(path) or "") for path in sorted(folder.rglob("*"))]
    sweeps = {patient_of(path): path for path, stem in images if re.fullmatch(r"(?i)case\d+-US-before|us", stem)}
    pairs = {}
    for path, stem in images:
        found, patient = re.fullmatch(r"(?i)case\d+-(T1|T2|FLAIR)|mri_(\w+)", stem), patient_of(path)
        if found and patient in tags and patient in sweeps:
            pair = PairFiles(patient, (found[1] or found[2]).lower(), path, sweeps[patient], tags[patient])
            if pair.name in pairs:
                raise InputError(f"{folder} holds {pair.name} twice: give a folder with one copy of each patient.")
            pairs[pair.name] = pair
    return [pairs[name] for name in sorted(pairs)]
