"""A volume node, or one frame of a sequence, as the engine's input."""

from dataclasses import dataclass

import slicer
import vtk

from deepaction.errors import InputError
from deepaction.geometry.fingerprint import fingerprint
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node

_OTHER_KINDS = {
    "vtkMRMLLabelMapVolumeNode": "a label volume",
    "vtkMRMLVectorVolumeNode": "a colour or vector volume",
    "vtkMRMLMultiVolumeNode": "a multi-volume, and has to be loaded as a volume sequence",
}
# The DICOM codes of what the voxels measure. They outlast the DICOM attributes, as in a copy of the volume.
_MODALITIES = {"112031": "CT", "110852": "MR", "126400": "PT"}
_latest_fingerprint: dict[object, str] = {}  # one click asks for it a dozen times


@dataclass(frozen=True)
class ScanNode:
    """The engine works in the node's own RAS coordinates. Results go under the node's parent transform."""

    node: Node
    frame: str = ""  # the index value, when the node shows a sequence

    @classmethod
    def shown_by(cls, node: Node | None) -> "ScanNode":
        """What the node holds now. Raises InputError unless it is a scalar volume."""
        if node is None:
            raise InputError("Choose a volume first.")
        if node.GetClassName() != "vtkMRMLScalarVolumeNode":
            kind = _OTHER_KINDS.get(node.GetClassName(), f"a {node.GetNodeTagName()} node")
            raise InputError(f"{node.GetName()} is {kind}. Choose a grey-value volume.")
        browser = cls(node).browser
        if browser is None or browser.GetSelectedItemNumber() < 0:
            return cls(node)
        return cls(node, browser.GetMasterSequenceNode().GetNthIndexValue(browser.GetSelectedItemNumber()))

    @property
    def browser(self) -> Node | None:
        return slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(self.node)

    @property
    def is_shown(self) -> bool:
        return self.browser is None or self == ScanNode.shown_by(self.node)

    @property
    def frame_title(self) -> str:
        """Such as "time 30 s"; empty for a plain volume."""
        if not self.frame or self.browser is None:
            return ""
        sequence = self.browser.GetMasterSequenceNode()
        return f"{sequence.GetIndexName()} {self.frame} {sequence.GetIndexUnit()}".strip()

    def show_frame(self) -> None:
        if self.frame and self.browser is not None:
            self.browser.SetPlaybackActive(False)
            self.browser.SetSelectedItemByIndexValue(self.frame)

    @property
    def volume(self) -> Volume:
        """A view on the voxels, which stays valid when the node is deleted or goes on to another frame."""
        source = self._source
        scalars = source and source.GetImageData() and source.GetImageData().GetPointData().GetScalars()
        if scalars is None or scalars.GetNumberOfComponents() != 1:
            raise InputError(f"{self.node.GetName()} holds no grey-value image.")
        if min(source.GetImageData().GetDimensions()) < 2:
            raise InputError(f"{self.node.GetName()} is a 2D image. Load the whole series as one volume.")
        ijk_to_ras = vtk.vtkMatrix4x4()
        source.GetIJKToRASMatrix(ijk_to_ras)
        first_voxel = affine(offset=source.GetImageData().GetExtent()[::2])
        matrix = slicer.util.arrayFromVTKMatrix(ijk_to_ras) @ first_voxel
        return Volume(slicer.util.arrayFromVolume(source), matrix, scalars, self._modality(source))

    @property
    def _source(self) -> Node:
        """The node that holds the voxels. None if the frame is gone."""
        if self.browser is not None and not self.is_shown:
            return self.browser.GetSequenceNode(self.node).GetDataNodeAtValue(self.frame)
        return self.node

    def _modality(self, source: Node) -> str | None:
        """As Slicer's DICOM import has noted it."""
        hierarchy, quantity = slicer.mrmlScene.GetSubjectHierarchyNode(), source.GetVoxelValueQuantity()
        item = hierarchy.GetItemByDataNode(self.node)
        stated = item and hierarchy.GetItemAttribute(item, "DICOM.Modality")
        return stated or _MODALITIES.get(quantity and quantity.GetCodeValue())

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the image. Unlike a node's ID or name, it survives saving, renaming and import."""
        source, matrix = self._source, vtk.vtkMatrix4x4()
        if source is None or source.GetImageData() is None:
            return fingerprint(self.volume, self.frame)  # raises, and names what is missing
        source.GetIJKToRASMatrix(matrix)
        # No two VTK objects have the same time of modification.
        state = source.GetImageData().GetMTime(), slicer.util.arrayFromVTKMatrix(matrix).tobytes(), self.frame
        if state not in _latest_fingerprint:
            _latest_fingerprint.clear()
            _latest_fingerprint[state] = fingerprint(self.volume, self.frame)
        return _latest_fingerprint[state]
