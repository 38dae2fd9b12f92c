"""The scan under review, as a volume node and a segmentation node."""

from typing import TYPE_CHECKING

import numpy as np
import slicer

from deepaction.errors import InputError
from deepaction.files.picture import grey_window
from deepaction.files.segments import segment_of, terminology
from deepaction.geometry.fingerprint import fingerprint
from deepaction.geometry.volume import Volume
from deepaction.organs import spoken
from deepaction.slicer_support.nodes import LABELMAP, remove_node
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import labelmaps, segment_writer
from DeepActionSegLib.modality import chosen_modality
from DeepActionSegLib.organ_segment import OrganSegment

if TYPE_CHECKING:
    from deepaction.batch.review import OpenScan


class ReviewNodes:
    def __init__(self, opened: "OpenScan") -> None:
        """Adds both nodes to the scene."""
        self.opened, scan, record = opened, opened.scan, opened.row.result
        name = slicer.mrmlScene.GenerateUniqueName(record.title.encode(errors="replace").decode())
        self.volume = slicer.util.addVolumeFromArray(scan.array, scan.ijk_to_ras, name)
        self.volume.GetDisplayNode().SetAutoWindowLevel(False)
        self.volume.GetDisplayNode().SetWindowLevelMinMax(*grey_window(scan))
        self.segmentation = segment_writer.new_segmentation(ScanNode(self.volume))
        self.segmentation.SetReferenceImageGeometryParameterFromVolumeNode(self.volume)
        for organ, mask in opened.masks.items():
            exported, segment = segment_of(organ, 0, record.organs[organ].flags), slicer.vtkSegment()
            segment.SetName(exported.name)
            segment.SetColor(*np.divide(exported.organ.colour, 255))
            segment.SetTerminology(terminology(exported.organ))
            copy = Volume(mask.array.copy(), mask.ijk_to_ras)
            segment.AddRepresentation(LABELMAP, labelmaps.image_of(copy, self.segmentation))
            self.segmentation.GetSegmentation().AddSegment(segment, organ)

    @property
    def has_segmentation(self) -> bool:
        return bool(slicer.mrmlScene.IsNodePresent(self.segmentation))

    @property
    def other_segments(self) -> list[str]:
        """The names of the segments that hold voxels but no organ. A review has no place for them."""
        segments = OrganSegment.every(self.segmentation)
        return [each.segment.GetName() for each in segments if not self._organ_in(each) and each.mask]

    @property
    def modality(self) -> str | None:
        return chosen_modality(self.volume)

    def masks(self) -> dict[str, Volume]:
        """The organs as they are now. Raises InputError if that is not plain."""
        title, scan, masks = self.opened.row.result.title, ScanNode(self.volume), {}
        is_whole = self.has_segmentation and slicer.mrmlScene.IsNodePresent(self.volume)
        if not is_whole or scan.fingerprint != fingerprint(self.opened.scan):
            raise InputError(f"The scan {title} was changed or removed in the scene. Choose it in the list again.")
        segment_writer.require_labelmap(self.segmentation)
        for each in OrganSegment.every(self.segmentation):
            if (organ := self._organ_in(each)) and (mask := each.mask_on(scan)):
                if each.named_organ not in (None, organ):
                    raise InputError(
                        f"“{each.segment.GetName()}” has the terminology of the {spoken(organ)}. "
                        "Make its name and its terminology agree in the Segment Editor."
                    )
                if organ in masks:
                    raise InputError(f"Two segments hold the {spoken(organ)}. Remove one in the Segment Editor.")
                masks[organ] = mask
        return masks

    def has_unsaved_corrections(self) -> bool:
        try:
            return self.has_segmentation and self.opened.differs_from(self.masks(), self.modality)
        except InputError:
            return True

    def remove(self) -> None:
        remove_node(self.segmentation)
        remove_node(self.volume)

    def _organ_in(self, segment: OrganSegment) -> str | None:
        """The reviewer may have given a result another terminology. An own model's organ is known by its ID alone."""
        by_id = segment.segment_id if segment.segment_id in self.opened.masks else None
        return segment.coded_organ or segment.organ or by_id
