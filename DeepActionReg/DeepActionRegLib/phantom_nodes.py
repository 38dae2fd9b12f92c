"""Between a phantom's segmentation node and the engine's labelmaps, and the nodes that a warp yields."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.geometry.volume import Volume
from deepaction.organs import flag_suffix
from deepaction.phantom.spline import Spline
from deepaction.slicer_support.nodes import LABELMAP, Node, add_node, contents_of, oriented_image
from DeepActionRegLib.transforms import vector_grid

_MARK = "DeepAction.PhantomWarp"


@dataclass(frozen=True, eq=False)
class PhantomCopy:
    """A segmentation as it was when the work began. Segment n has the value n + 1."""

    segmentation: Node  # a vtkSegmentation
    layers: list[Volume]  # more than one if segments overlap
    layer_of: dict[str, int]  # by segment ID

    @classmethod
    def of(cls, node: Node) -> "PhantomCopy":
        holder = slicer.vtkMRMLSegmentationNode()
        copy = slicer.vtkSegmentation()
        copy.DeepCopy(node.GetSegmentation())
        holder.SetAndObserveSegmentation(copy)
        if not copy.GetNumberOfSegments() or not copy.CreateRepresentation(LABELMAP):
            raise InputError(f"{node.GetName()} has no segments that can be turned into a labelmap.")
        copy.SetSourceRepresentationName(LABELMAP)
        copy.CollapseBinaryLabelmaps(False)
        ids, to_world = list(copy.GetSegmentIDs()), _own_matrix(node)
        layer_of = {each: copy.GetLayerIndex(each) for each in ids}
        # Beyond the reference geometry the phantom is unknown, and within it an empty voxel is background.
        grid, extent = slicer.vtkOrientedImageData(), copy.EXTENT_UNION_OF_EFFECTIVE_SEGMENTS_AND_REFERENCE_GEOMETRY
        holder.GenerateMergedLabelmapForAllSegments(grid, extent)
        if min(grid.GetDimensions()) < 2:
            raise InputError(f"{node.GetName()} is empty.")
        layers = []
        for layer in range(copy.GetNumberOfLayers()):
            names, values, image = vtk.vtkStringArray(), vtk.vtkIntArray(), slicer.vtkOrientedImageData()
            for value, each in enumerate(ids, 1):
                if layer_of[each] == layer:
                    names.InsertNextValue(each)
                    values.InsertNextValue(value)
            holder.GenerateMergedLabelmapForAllSegments(image, extent, grid, names, values)
            voxels, ijk_to_ras = contents_of(image)
            layers.append(Volume(voxels.astype(np.min_scalar_type(len(ids))), to_world @ ijk_to_ras))
        return cls(copy, layers, layer_of)

    def value_of(self, segment_id: str) -> int:
        return list(self.layer_of).index(segment_id) + 1

    def merged(self, on_top: Sequence[str]) -> Volume:
        """One labelmap. Where segments overlap, those `on_top` win, and then the smaller: a body outline hides none."""
        if len(self.layers) == 1:
            return self.layers[0]
        sizes = np.sum([np.bincount(layer.array.ravel(), minlength=len(self.layer_of) + 1) for layer in self.layers], 0)
        sizes[[self.value_of(each) for each in on_top]], sizes[0] = -1, sizes.sum()
        merged = self.layers[0].array
        for layer in self.layers[1:]:
            merged = np.where(sizes[layer.array] < sizes[merged], layer.array, merged)
        return Volume(merged, self.layers[0].ijk_to_ras)

    def add_warped(self, layers: Sequence[Volume], flags: Mapping[str, Sequence[str]], name: str, scan: Node) -> Node:
        """A segmentation with the phantom's IDs, names, colours and terminology. `flags` are by segment ID."""
        node = add_node("vtkMRMLSegmentationNode", slicer.mrmlScene.GenerateUniqueName(name))
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
        images = [oriented_image(layer.array.copy(), layer.ijk_to_ras) for layer in layers]
        with slicer.util.NodeModify(node):
            for segment_id, layer in self.layer_of.items():
                segment = _named_after(self.segmentation.GetSegment(segment_id), flags.get(segment_id, ()))
                segment.SetLabelValue(self.value_of(segment_id))
                segment.AddRepresentation(LABELMAP, images[layer])
                node.GetSegmentation().AddSegment(segment, segment_id)
        return node


def add_transform(spline: Spline, name: str) -> Node:
    grid, direction = vector_grid(np.moveaxis(spline.coefficients, 0, -1), spline.knots_to_ras)
    deformation, linear = slicer.vtkOrientedBSplineTransform(), vtk.vtkTransform()
    deformation.SetCoefficientData(grid)
    deformation.SetGridDirectionMatrix(direction)
    deformation.SetBorderModeToZero()
    linear.SetMatrix(spline.matrix.ravel().tolist())
    # Not as the B-spline's bulk transform, which Slicer saves in a form that few ITK programs read.
    whole = vtk.vtkGeneralTransform()
    whole.PostMultiply()
    whole.Concatenate(deformation)
    whole.Concatenate(linear)
    node = add_node("vtkMRMLTransformNode", slicer.mrmlScene.GenerateUniqueName(name))
    node.SetAttribute(_MARK, "1")
    node.SetAndObserveTransformFromParent(whole)
    return node


def _named_after(original: Node, flags: Sequence[str]) -> Node:
    """A blank vtkSegment. It gets none of the other tags, by which DeepActionSeg would take it for its own result."""
    segment, name = slicer.vtkSegment(), original.GetName()
    segment.SetName(name + flag_suffix([flag for flag in flags if flag not in re.split(r"[()]|, ", name)]))
    segment.SetColor(original.GetColor())
    if terminology := original.GetTerminology():
        segment.SetTerminology(terminology)
    return segment


def _own_matrix(node: Node) -> np.ndarray:
    """The transforms that a phantom lies under, up to an earlier warp: one warp never builds on another."""
    matrix, parent = np.eye(4), node.GetParentTransformNode()
    while parent is not None and parent.GetAttribute(_MARK) is None:
        if not parent.IsLinear():
            raise InputError(f"{node.GetName()} lies under the non-linear {parent.GetName()}. Harden that first.")
        matrix, parent = slicer.util.arrayFromTransformMatrix(parent) @ matrix, parent.GetParentTransformNode()
    return matrix
