"""Building and reading brain-shift scenes, with Slicer's own functions and none of the module's."""

import numpy as np
import slicer
import vtk
from slicer_modules import scenes

from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume

LABELS = ["<b>tumour; edge</b>", *(f"L{n}" for n in range(2, 16))]


def add_image(image, name):
    return slicer.util.addVolumeFromArray(image.array, image.ijk_to_ras, name)


def add_points(points, name, labels=LABELS):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", name)
    for point, label in zip(points, labels, strict=False):
        node.AddControlPoint(*point, label)
    return node


def add_model(points, name="Tumour"):
    cloud = vtk.vtkPolyData()
    cloud.SetPoints(vtk.vtkPoints())
    for point in points:
        cloud.GetPoints().InsertNextPoint(*point)
    node = slicer.modules.models.logic().AddModel(cloud)
    node.SetName(name)
    return node


def add_pair(pair):
    nodes = {"MRI": add_image(pair.mri, "T1"), "Ultrasound": add_image(pair.ultrasound, "Sweep")}
    return nodes | {"Landmarks": add_points(pair.mri_points, "Marks")}


def shifted(image, offset):
    return Volume(image.array, affine(offset=offset) @ image.ijk_to_ras)


def linear(turn_degrees, offset):
    node, transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtk.vtkTransform()
    transform.Translate(*offset)
    transform.RotateWXYZ(turn_degrees, 1, 2, 3)
    node.SetMatrixTransformToParent(transform.GetMatrix())
    return node


def store_under(node, transform):
    """Put a node under a linear transform without its moving in the world, as a navigation system has it."""
    matrix = vtk.vtkMatrix4x4()
    transform.GetMatrixTransformFromWorld(matrix)
    node.ApplyTransformMatrix(matrix)
    node.SetAndObserveTransformNodeID(transform.GetID())


def through(transform, points):
    """To the world, as Slicer moves anything that lies under a transform node."""
    to_world = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(transform, None, to_world)
    return np.array([to_world.TransformPoint(*point) for point in points])


def world(node):
    if node.IsA("vtkMRMLModelNode"):
        return through(node.GetParentTransformNode(), slicer.util.arrayFromModelPoints(node))
    return slicer.util.arrayFromMarkupsControlPoints(node, world=True)


def gap(a, b):
    """The largest distance between partners, in mm."""
    assert np.shape(a) == np.shape(b)
    return np.linalg.norm(np.subtract(a, b), axis=-1).max()


def labels(node):
    return [node.GetNthControlPointLabel(n) for n in range(node.GetNumberOfControlPoints())]


def contents(nodes):
    """All that must stay as it is in the inputs."""
    found = []
    for node in nodes.values():
        if node.IsA("vtkMRMLVolumeNode"):
            data = slicer.util.arrayFromVolume(node).tobytes(), node.GetOrigin(), node.GetSpacing()
        else:
            data = slicer.util.arrayFromMarkupsControlPoints(node).tolist(), labels(node), node.GetLocked()
        found.append((node.GetName(), node.GetTransformNodeID(), data))
    return found


def layers():
    red = slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")
    return red.GetNodeReference("backgroundVolume"), red.GetNodeReference("foregroundVolume")


def named(name):
    return slicer.mrmlScene.GetFirstNodeByName(name)


def census():
    """As `scenes.census`, less the colours that the sweep keeps."""
    counts = scenes.census()
    counts["vtkMRMLColorTableNode"] -= named("DeepAction ultrasound") is not None
    return +counts


def seen(user, node):
    """Whether the views draw a point list. The 3D view and the red slice, at the first point, must agree."""
    user.application.views["Red"]._node.JumpSliceByOffsetting(*world(node)[0])
    assert node.GetDisplayVisibility()
    (answer,) = {user.sees(node.SetDisplayVisibility, view) for view in ("3D", "Red")}
    return answer
