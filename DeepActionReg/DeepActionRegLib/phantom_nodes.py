"""Between a phantom's segmentation node and the engine's labelmaps, and the nodes that a warp yields."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from deepaction.errors import InputError
from deepaction.geometry.spline import Spline
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node, add_node
from DeepActionRegLib.vtk_fields import vector_grid

_LABELMAP = "Binary labelmap"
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
        if not copy.GetNumberOfSegments() or not copy.CreateRepresentation(_LABELMAP):
            raise InputError(f"{node.GetName()} has no segments that can be turned into a labelmap.")
        copy.SetSourceRepresentationName(_LABELMAP)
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
            layers.append(_volume_of(image, to_world, np.min_scalar_type(len(ids))))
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

    def add_warped(self, layers: Sequence[Volume], name: str, scan: Node) -> Node:
        """A segmentation with the phantom's IDs, names, colours and terminology."""
        node = add_node("vtkMRMLSegmentationNode", slicer.mrmlScene.GenerateUniqueName(name))
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
        images = [_image_of(layer) for layer in layers]
        with slicer.util.NodeModify(node):
            for segment_id, layer in self.layer_of.items():
                segment = slicer.vtkSegment()
                segment.DeepCopyMetadata(self.segmentation.GetSegment(segment_id))
                segment.SetLabelValue(self.value_of(segment_id))
                segment.AddRepresentation(_LABELMAP, images[layer])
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


def _own_matrix(node: Node) -> np.ndarray:
    """The transforms that a phantom lies under, up to an earlier warp: one warp never builds on another."""
    matrix, parent = np.eye(4), node.GetParentTransformNode()
    while parent is not None and parent.GetAttribute(_MARK) is None:
        if not parent.IsLinear():
            raise InputError(f"{node.GetName()} lies under the non-linear {parent.GetName()}. Harden that first.")
        matrix, parent = slicer.util.arrayFromTransformMatrix(parent) @ matrix, parent.GetParentTransformNode()
    return matrix


def _volume_of(image: vtk.vtkImageData, to_world: np.ndarray, dtype: np.dtype) -> Volume:
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    array = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1]).astype(dtype)
    return Volume(array, to_world @ slicer.util.arrayFromVTKMatrix(matrix) @ affine(offset=image.GetExtent()[::2]))


def _image_of(labels: Volume) -> vtk.vtkImageData:
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(labels.ijk_to_ras))
    image.SetDimensions(*labels.size)
    image.GetPointData().SetScalars(numpy_to_vtk(labels.array.ravel(), deep=True))
    return image
