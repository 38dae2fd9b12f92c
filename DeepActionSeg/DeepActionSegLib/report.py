"""The figures of a segmentation's segments, as they are shown and exported."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from deepaction.files.landmark_table import as_text
from deepaction.geometry.volume import FAT_BELOW_HU
from deepaction.organs import title_of
from deepaction.segmentation.measurements import LiverToSpleen, intensity_unit, parenchyma_mean
from deepaction.slicer_support.nodes import Node, add_node, file_beside
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib.modality import chosen_modality
from DeepActionSegLib.organ_segment import OrganSegment, SegmentFigures

NOT_FOUND = "not found"
_MIN_DARK = 0.2  # the share of a CT that is air or fat


@dataclass(frozen=True)
class Report:
    scan: ScanNode
    figures: dict[OrganSegment, SegmentFigures]
    not_found: Sequence[str]
    unit: str  # of the scan's values: HU, or none
    liver_to_spleen: LiverToSpleen | None

    def columns(self) -> dict[str, list[str] | list[float]]:
        """By heading, with a row for each segment and each organ that was not found. What is not known is NaN."""
        figures, unit = self.figures.values(), f" ({self.unit})" if self.unit else ""
        rounded = [each.report() for each in figures]
        limits = [each["volume_range_ml"] or (None, None) for each in rounded]
        errors = [each.expected_surface_error_mm for each in figures]
        numbers = {
            "Volume (ml)": [each["volume_ml"] for each in rounded],
            "95 % range from (ml)": [low for low, _ in limits],
            "95 % range to (ml)": [high for _, high in limits],
            f"Mean{unit}": [each["mean_intensity"] for each in rounded],
            f"Median{unit}": [each["median_intensity"] for each in rounded],
            "Craniocaudal length (mm)": [each["craniocaudal_mm"] for each in rounded],
            "Expected mean surface error (mm)": [error and round(error, 2) for error in errors],
        }
        if self.liver_to_spleen:
            both, organs = self.liver_to_spleen.report(), [segment.organ for segment in self.figures]
            numbers["Parenchyma (HU)"] = [both.get(f"{organ}_hu") for organ in organs]
            for heading, name in ("Liver / spleen", "ratio"), ("Liver minus spleen (HU)", "difference_hu"):
                numbers[heading] = [both[name] if organ == "liver" else None for organ in organs]
        missing = [None] * len(self.not_found)
        return {
            "Organ": [as_text(name) for name in (*(each.name for each in figures), *map(title_of, self.not_found))],
            **{heading: np.array([*values, *missing], float).tolist() for heading, values in numbers.items()},
            "Flags": [", ".join(each.remarks) for each in figures] + [NOT_FOUND] * len(missing),
        }

    def text(self) -> str:
        """With tabs between the cells, as spreadsheets and word processors take it."""
        columns = self.columns()
        rows = [columns, *zip(*columns.values(), strict=True)]
        return "".join("\t".join(map(_cell, row)) + "\n" for row in rows)

    def add_table_node(self) -> Node:
        node = add_node("vtkMRMLTableNode", slicer.mrmlScene.GenerateUniqueName(f"{self.scan.node.GetName()} organs"))
        for heading, values in self.columns().items():
            column = vtk.vtkStringArray() if isinstance(values[0], str) else vtk.vtkDoubleArray()
            column.SetName(heading)
            for value in values:
                column.InsertNextValue(value)
            node.AddColumn(column)
        node.SetUseColumnTitleAsColumnHeader(True)
        file_beside(node, self.scan.node)
        return node


class Reporter:
    """Measuring reads every voxel, so it keeps each segment's figures until that changes."""

    def __init__(self) -> None:
        self._figures: dict[Hashable, SegmentFigures] = {}
        self._parenchyma: dict[Hashable, float | None] = {}
        self._unit: tuple[Hashable, str] = None, ""

    def report(self, scan: ScanNode, segments: Sequence[OrganSegment], not_found: Sequence[str] = ()) -> Report:
        keys = {segment: _state(segment, scan) for segment in segments}
        self._figures = {key: self._figures.get(key) or segment.measure(scan) for segment, key in keys.items()}
        figures, unit = {segment: self._figures[key] for segment, key in keys.items()}, self._unit_of(scan, segments)
        return Report(scan, figures, not_found, unit, self._liver_to_spleen(keys, scan) if unit == "HU" else None)

    def _liver_to_spleen(self, keys: Mapping[OrganSegment, Hashable], scan: ScanNode) -> LiverToSpleen | None:
        pair = [next((each for each in keys if each.organ == organ), None) for organ in ("liver", "spleen")]
        if not all(pair):
            return None
        kept, self._parenchyma = self._parenchyma, {}
        for segment in filter(None, pair):
            if (key := keys[segment]) not in kept:
                mask = segment.mask_on(scan)
                kept[key] = parenchyma_mean(mask, scan.volume) if mask else None
            self._parenchyma[key] = kept[key]
        liver, spleen = self._parenchyma.values()
        return None if liver is None or spleen is None else LiverToSpleen(liver, spleen)

    def _unit_of(self, scan: ScanNode, segments: Sequence[OrganSegment]) -> str:
        volume = scan.volume
        detected = next(filter(None, (segment.record.get("modality") for segment in segments)), None)
        modality = chosen_modality(scan.node) or detected or volume.modality
        if (key := (scan.fingerprint, modality)) != self._unit[0]:
            # Of a loaded scan and its segmentation, nothing may state the modality. Only a CT has so much below 0.
            is_dark = np.mean(volume.array[::8, ::8, ::8] < FAT_BELOW_HU) > _MIN_DARK
            self._unit = key, intensity_unit(volume, modality or ("CT" if is_dark else None))
        return self._unit[1]


def _state(segment: OrganSegment, scan: ScanNode) -> Hashable:
    parents = (node.GetParentTransformNode() for node in (segment.node, scan.node))
    return segment.state, scan.fingerprint, tuple(each and (each, each.GetTransformToWorldMTime()) for each in parents)


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return " ".join(value.split())
    return "" if math.isnan(value) else f"{value:zg}"
