"""Folders of scans with their labels: our layout, nnU-Net's, the Medical Segmentation Decathlon's, a reviewed batch."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from deepaction.errors import InputError
from deepaction.files.batch_folder import ACCEPTED, REVIEW_FILE, ScanSource, is_batch_folder, scans_folder
from deepaction.files.images import image_stem, read_volume
from deepaction.files.output import PathLike
from deepaction.geometry.fingerprint import fingerprint
from deepaction.geometry.volume import Volume
from deepaction.organs import ORGANS
from deepaction.schema import build

Labels = Mapping[str, tuple[int, ...]]  # organ -> its values in a labelmap

_LESION = re.compile(r"(cancer|carcinoma|cyst|hcc|lesion|mass|metasta.*|neoplasm|tumou?r)s?")
_ADJECTIVES = {"hepatic": "liver", "renal": "kidney", "splenic": "spleen"}


@dataclass(frozen=True)
class LabelledScan:
    """The files of one scan and its labelmap."""

    name: str
    image: Path | None  # None if the folder has only the labels
    label: Path

    def read(self) -> tuple[Volume, Volume]:
        """The scan and its labels. Raises InputError if the scan is missing, or their grids differ."""
        if self.image is None:
            raise InputError(f"The labels {self.label} have no scan of the same name.")
        scan, labels = read_volume(self.image), read_volume(self.label)
        require_same_grid(scan, labels, f"{self.image} and {self.label}")
        return scan, labels


@dataclass(frozen=True)
class AcceptedScan(LabelledScan):
    """A scan of a batch, with the labels that its reviewer accepted."""

    source: ScanSource
    root: Path
    fingerprint: str

    def read(self) -> tuple[Volume, Volume]:
        scan, labels = self.source.read(self.root), read_volume(self.label)
        if fingerprint(scan) != self.fingerprint:
            raise InputError(
                f"{self.image} has changed since it was accepted. "
                f"Run the batch and review it again, or remove {self.label.parent}."
            )
        require_same_grid(scan, labels, f"{self.image} and {self.label}")
        return scan, labels


def find_cases(folder: PathLike) -> list[LabelledScan]:
    """One for each labelmap in the folder, in the order of their names. Raises InputError if there is none."""
    if is_batch_folder(Path(folder)):
        return [case for case, _ in _accepted_in(Path(folder))]
    for images, labels in (("images", "labels"), ("imagesTr", "labelsTr")):
        labelmaps = images_in(Path(folder, labels))
        if labelmaps:
            scans = images_in(Path(folder, images))
            return [
                LabelledScan(name, scans.get(name, scans.get(f"{name}_0000")), path) for name, path in labelmaps.items()
            ]
    raise InputError(f"No labelled scans in {folder}: expected images/ and labels/, or imagesTr/ and labelsTr/.")


def _accepted_in(folder: Path) -> list[tuple[LabelledScan, dict[str, int]]]:
    """Each accepted scan that has an organ, with the label values of its organs."""
    cases: list[tuple[LabelledScan, dict[str, int]]] = []
    for path in sorted((folder / ACCEPTED).glob(f"*/{REVIEW_FILE}")):
        try:
            review = json.loads(path.read_bytes())
            source, result, name = build(ScanSource, review["source"]), review["result"], path.parent.name
            labels, own = {organ: one["label"] for organ, one in result["organs"].items()}, result["fingerprint"]
            first = source.file or source.dicom_files[0]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: review the scan again.") from error
        if labels:
            root = scans_folder(folder, first)
            cases.append(
                (AcceptedScan(name, root / first, path.with_name(f"{name}.seg.nrrd"), source, root, own), labels)
            )
    if not cases:
        raise InputError(f"No scan of the batch in {folder} has been accepted. Review it in Slicer first.")
    return cases


def images_in(folder: Path) -> dict[str, Path]:
    """Image files and DICOM folders, by name without the ending."""
    paths = sorted(path for path in folder.glob("*") if not path.name.startswith("."))
    return {name: path for path in paths if (name := path.name if path.is_dir() else image_stem(path))}


def label_names_file(folder: PathLike) -> Path | None:
    """The folder's dataset.json, in any letter case, since missing it would give the organs wrong label values."""
    return next((path for path in sorted(Path(folder).glob("*")) if path.name.lower() == "dataset.json"), None)


def label_values(folder: PathLike, default: Labels) -> Labels:
    """The label values of each organ in `default`, its tumours included, by the folder's dataset.json.

    Without that file it returns `default`, and for a batch its reviews' values. Raises InputError for a faulty file.
    """
    if is_batch_folder(Path(folder)):
        reviewed = [labels for _, labels in _accepted_in(Path(folder))]
        return {organ: tuple({labels[organ] for labels in reviewed if organ in labels}) for organ in default}
    path = label_names_file(folder)
    if path is None:
        return default
    try:
        entries = json.loads(path.read_bytes())["labels"].items()
        # The Decathlon maps values to names; nnU-Net maps names to a value or to a list of them.
        pairs = [(value, key) if key.isdigit() else (key, value) for key, value in entries]
        named = [(_words(name), [int(n) for n in np.ravel(values).tolist()]) for name, values in pairs]
    except (OSError, UnicodeError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read the label names in {path}: it is not valid JSON ({error}).") from error
    except (ValueError, OverflowError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f'Cannot read the label names in {path}: "labels" must pair names with numbers.') from error
    anatomy = [words for words, values in named if values != [0] and not words & {"lesion", "ignore"}]

    def belongs(words: set[str], organ: set[str]) -> bool:
        return words - {"lesion"} == organ or (words == {"lesion"} and anatomy == [organ])

    return {
        organ: tuple(sorted({v for words, values in named if belongs(words, _words(organ)) for v in values}))
        for organ in default
    }


def absent_organs(folder: PathLike, organs: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each scan, those of `organs` that the folder's dataset.json says are not in it. Call `label_values` first.

    Raises InputError for an entry that names no labelled scan, or an unknown organ: it would teach nothing.
    """
    path = label_names_file(folder)
    content = {} if path is None else json.loads(path.read_bytes())
    if "absent" not in content:
        return {}
    where, cases = f'{path}, "absent"', {case.name for case in find_cases(folder)}
    listed = build(cast(Any, dict[str, tuple[str, ...]]), content["absent"], where)
    label_names = [name if key.isdigit() else key for key, name in content["labels"].items()]
    known = [_words(name) for name in (*organs, *ORGANS, *label_names)]
    absent = {}
    for scan, names in listed.items():
        case = scan if scan in cases else image_stem(Path(scan))
        if case not in cases:
            raise InputError(f"In {where}: no labelmap is named {scan!r}. A scan without any organ needs an empty one.")
        if unknown := [name for name in names if _words(name) not in known]:
            raise InputError(f'In {where}, {scan}: unknown organ {unknown[0]!r}. Spell it as under "labels".')
        absent[case] = tuple(organ for name in names for organ in organs if _words(name) == _words(organ))
    return absent


def describe_labels(labels: Labels) -> str:
    """As in "liver 1+2, spleen none"."""
    return ", ".join(f"{organ} {'+'.join(map(str, values)) or 'none'}" for organ, values in labels.items())


def organ_mask(labels: Volume, values: tuple[int, ...]) -> Volume:
    """A 0/1 mask of the voxels that have one of `values`."""
    return Volume(np.isin(labels.array, values).view(np.uint8), labels.ijk_to_ras)


def require_same_grid(a: Volume, b: Volume, names: str) -> None:
    """Raise InputError, which names the two as `names`, unless they agree to a quarter of a voxel."""
    if a.array.shape != b.array.shape or np.abs(a.corners - b.corners).max() > 0.25 * a.spacing.min():
        raise InputError(f"{names} are not on the same grid: their size, spacing, origin or direction differs.")


def _words(name: str) -> set[str]:
    """With one word for every kind of lesion, and an organ's name for its adjective."""
    words = re.findall(r"[^\W_]+", name.lower())
    return {"lesion" if _LESION.fullmatch(word) else _ADJECTIVES.get(word, word) for word in words}
