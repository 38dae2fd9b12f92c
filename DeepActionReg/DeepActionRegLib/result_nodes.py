"""The correction in the scene. Its nodes lie under the MRI's parent transform, and the next correction reuses them."""

import slicer
import vtk

from deepaction.slicer_support.nodes import Node, add_node, file_beside, put_under
from deepaction.slicer_support.parameters import Parameters
from DeepActionRegLib import landmark_nodes
from DeepActionRegLib.engine_calls import Warped
from DeepActionRegLib.estimate import Estimate, is_from_version_0_1
from DeepActionRegLib.transforms import frame_of, mark_as_correction, vector_grid

_ROLES = _TRANSFORM, _RIGID, _VOLUME, _POINTS = "Transform", "Rigid", "CorrectedMRI", "CorrectedLandmarks"
_FRAME = "ResultFrame"


class ResultNodes:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters

    @property
    def transform(self) -> Node | None:
        """Takes whatever lies under it from its place in the MRI to its place in the ultrasound."""
        return self._parameters.reference(_TRANSFORM)

    @property
    def rigid(self) -> Node | None:
        """The linear transform that fits `transform` best over the sweep."""
        return self._parameters.reference(_RIGID)

    @property
    def volume(self) -> Node | None:
        """The corrected MRI."""
        return self._parameters.reference(_VOLUME)

    @property
    def points(self) -> Node | None:
        """The point list of the corrected landmarks."""
        return self._parameters.reference(_POINTS)

    @property
    def frame(self) -> Node | None:
        """The transform node that the results were put under."""
        return self._parameters.reference(_FRAME)

    @property
    def all(self) -> list[Node]:
        return [node for node in map(self._parameters.reference, _ROLES) if node is not None]

    def write_warp(self, warped: Warped, mri: Node) -> None:
        transform = self._node(_TRANSFORM, "vtkMRMLTransformNode", "Brain shift", mri)
        rigid = self._node(_RIGID, "vtkMRMLLinearTransformNode", "Brain shift, rigid", mri)
        volume = self._node(_VOLUME, "vtkMRMLScalarVolumeNode", "Corrected MRI", mri)
        # "From parent" is the direction that resampling needs and that ITK can read once it is saved.
        transform.SetAndObserveTransformFromParent(_grid_transform(warped))
        rigid.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(warped.rigid))
        for node in transform, rigid:
            mark_as_correction(node)
        with slicer.util.NodeModify(volume):
            volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(warped.mri.ijk_to_ras))
            slicer.util.updateVolumeFromArray(volume, warped.mri.array)
        self._parameters.set_reference(_FRAME, frame_of(mri))
        for node in transform, rigid, volume:
            put_under(node, self.frame)
        copy_display(mri, volume)

    def write_points(self, estimate: Estimate, beside: Node | None) -> None:
        if not estimate.labels:
            self._parameters.remove(_POINTS)
            return
        if self.points is None:
            name = slicer.mrmlScene.GenerateUniqueName("Corrected landmarks")
            self._parameters.set_reference(_POINTS, landmark_nodes.new_point_list(name, landmark_nodes.FOUND))
            file_beside(self.points, beside)
        node = self._parameters.reference(_POINTS)
        assert node is not None
        put_under(node, self.frame)
        landmark_nodes.fill(node, estimate.found, estimate.extrapolated.tolist(), _descriptions(estimate))
        node.SetFixedNumberOfControlPoints(True)

    def move_to(self, frame: Node | None) -> None:
        """Follow the MRI to another parent. A node that the user has hardened or put elsewhere stays."""
        if frame is not self.frame:
            for node in self.all:
                if node.GetParentTransformNode() is self.frame:
                    put_under(node, frame)
            self._parameters.set_reference(_FRAME, frame)

    def remove(self) -> None:
        transforms = [node for node in (self.transform, self.rigid) if node is not None]
        for node in slicer.util.getNodesByClass("vtkMRMLTransformableNode"):
            if node.GetParentTransformNode() in transforms:  # the user has put it there
                put_under(node, node.GetParentTransformNode().GetParentTransformNode())
        for role in _ROLES:
            self._parameters.remove(role)
        self._parameters.set_reference(_FRAME, None)

    def _node(self, role: str, class_name: str, name: str, beside: Node) -> Node:
        if self._parameters.reference(role) is None:
            self._parameters.set_reference(role, add_node(class_name, slicer.mrmlScene.GenerateUniqueName(name)))
        file_beside(self._parameters.reference(role), beside)
        return self._parameters.reference(role)


def update_old_descriptions(parameters: Parameters) -> None:
    """Give the corrected landmarks of a scene of version 0.1 descriptions with the errors of real patients."""
    saved, node = parameters.get("Correction"), ResultNodes(parameters).points
    if saved and node is not None and is_from_version_0_1(saved["estimate"]):
        descriptions = _descriptions(Estimate.from_json(saved["estimate"]))
        for index, description in enumerate(descriptions[: node.GetNumberOfControlPoints()]):
            if "expected error" in node.GetNthControlPointDescription(index):  # or the user has rewritten it
                node.SetNthControlPointDescription(index, description)


def _descriptions(estimate: Estimate) -> list[str]:
    rows = zip(estimate.error_bound_mm, estimate.shift_mm, estimate.expected_error_mm, estimate.remarks, strict=True)
    return [
        f"error bound {bound:.1f} mm, shift {shift:.1f} mm, expected error {error:.1f} mm, {remark}".strip(", ")
        for bound, shift, error, remark in rows
    ]


def copy_display(source: Node, target: Node) -> None:
    """Give a volume the window and colours of another, so that only the anatomy differs between them."""
    model, display = source.GetDisplayNode(), target.GetDisplayNode()
    if model is not None and display is not None:
        display.SetAutoWindowLevel(False)
        display.SetWindowLevel(model.GetWindow(), model.GetLevel())
        display.SetAndObserveColorNodeID(model.GetColorNodeID())


def _grid_transform(warped: Warped) -> vtk.vtkGridTransform:
    grid, direction = vector_grid(warped.vectors, warped.grid_to_ras)
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(grid)
    transform.SetGridDirectionMatrix(direction)
    transform.SetInterpolationModeToCubic()  # as Slicer does when it reads one
    return transform
