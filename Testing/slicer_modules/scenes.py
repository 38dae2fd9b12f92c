"""Building scenes and reading them back, with Slicer's own functions and none of the module's."""

import gc
from collections import Counter
from functools import partial

import numpy as np
import slicer
import vtk
from scipy import ndimage

from deepaction.geometry.masks import overlap
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume

TAGS = "DeepAction", "DeepActionMesh", "DeepActionSurface", "DeepActionRecord"


def add_volume(scan, name="CT"):
    """Add a scan and show it, as loading a file does."""
    node = slicer.util.addVolumeFromArray(scan.array, scan.ijk_to_ras, name)
    node.GetDisplayNode().SetAutoWindowLevel(False)
    node.GetDisplayNode().SetWindowLevel(400, 50)
    slicer.util.setSliceViewerLayers(background=node, fit=True)
    return node


def add_phases(*scans):
    """A multiphase sequence. Returns its browser and the volume node that shows it."""
    sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "Phases")
    for index, scan in enumerate(scans):
        frame = slicer.vtkMRMLScalarVolumeNode()
        frame.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(scan.ijk_to_ras))
        slicer.util.updateVolumeFromArray(frame, scan.array)
        sequence.SetDataNodeAtValue(frame, str(30 * index))
    browser = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    browser.SetSelectedItemNumber(0)
    slicer.util.setSliceViewerLayers(background=browser.GetProxyNode(sequence), fit=True)
    return browser, browser.GetProxyNode(sequence)


def add_transform(transform):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(transform)
    return node


def turn_and_stretch():
    transform = vtk.vtkTransform()
    transform.Translate(40, -25, 60)
    transform.RotateWXYZ(70, 1, 2, 3)
    transform.Scale(1.1, 1.1, 1.1)
    return add_transform(transform)


def bend():
    before, after, spline = vtk.vtkPoints(), vtk.vtkPoints(), vtk.vtkThinPlateSplineTransform()
    for corner in np.ndindex(2, 2, 2):
        before.InsertNextPoint(np.multiply(corner, 400) - 200)
        after.InsertNextPoint(np.multiply(corner, 400) - 190)
    before.InsertNextPoint(40, 0, 40)
    after.InsertNextPoint(70, 20, 30)
    spline.SetSourceLandmarks(before)
    spline.SetTargetLandmarks(after)
    spline.SetBasisToR()
    return add_transform(spline)


def add_segmentation(volume, **masks):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Mine")
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for name, mask in masks.items():
        node.GetSegmentation().AddEmptySegment(name, name)
        slicer.util.updateSegmentBinaryLabelmapFromArray(mask.astype(np.uint8), node, name, volume)
    return node


def segment_editor(node, volume):
    """The Segment Editor's real logic, with its undo stack."""
    editor = slicer.vtkSlicerSegmentEditorLogic()
    editor.SetMRMLScene(slicer.mrmlScene)
    editor.SetSegmentEditorNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode"))
    editor.SetSegmentationNode(node)
    editor.SetSourceVolumeNode(volume)
    return editor


def paint(node, name, volume):
    """Paint a cube in a corner of the scan, the way a brush does."""
    editor = segment_editor(node, volume)
    editor.SetCurrentSegmentID(segment_id(node, name))
    editor.UpdateReferenceGeometryImage()
    editor.ResetModifierLabelmapToDefault()
    slicer.vtkOrientedImageDataResample.FillImage(editor.GetModifierLabelmap(), 1, [2, 21, 2, 21, 2, 11])
    editor.ModifySegmentByLabelmap(
        node, segment_id(node, name), editor.GetModifierLabelmap(), editor.ModificationModeAdd, False, False
    )
    slicer.mrmlScene.RemoveNode(editor.GetSegmentEditorNode())


def names(node):
    """The segments' names, less any flags."""
    segmentation = node.GetSegmentation()
    return [segmentation.GetSegment(each).GetName().partition(" (")[0] for each in segmentation.GetSegmentIDs()]


def segment_id(node, name):
    return node.GetSegmentation().GetNthSegmentID(names(node).index(name))


def voxels(node, volume, name="Liver"):
    """A segment on a volume's grid, through whatever transforms the two are under."""
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, segment_id(node, name), volume) > 0


def on_grid(mask, scan):
    whole = Volume(np.zeros(scan.array.shape, bool).view(np.uint8), scan.ijk_to_ras)
    inside, target = overlap(mask, whole)
    target[:] = inside
    return whole.array > 0


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def statistics_ml(node, name="Liver"):
    """As Segment Statistics computes it: on a copy with the transform hardened, voxels times spacing."""
    copy = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    copy.GetSegmentation().DeepCopy(node.GetSegmentation())
    copy.SetAndObserveTransformNodeID(node.GetTransformNodeID())
    copy.HardenTransform()
    image = slicer.vtkOrientedImageData()
    copy.GetBinaryLabelmapRepresentation(segment_id(node, name), image)
    slicer.mrmlScene.RemoveNode(copy)
    return np.count_nonzero(image.GetPointData().GetScalars()) * np.prod(image.GetSpacing()) / 1000


def beside_the_surface(mesh, direction=(1, 0, 0), mm=7):
    """A point just outside a mesh, where it reaches farthest in a direction."""
    return mesh.vertices[np.argmax(mesh.vertices @ direction)] + np.multiply(direction, mm)


def gap_mm(logic, point):
    """From a point to the boundary of the chosen segment's voxels, less half a voxel's diagonal."""
    inside, scan = on_volume(logic.chosen_segment, logic.volume), logic.scan.volume
    other_side = np.argwhere(ndimage.binary_dilation(inside) & ~ndimage.binary_erosion(inside))
    other_side = other_side[inside[tuple(other_side.T)] != at(inside, scan, point)]
    distances = np.linalg.norm(transform_points(scan.ijk_to_ras, other_side[:, ::-1]) - point, axis=1)
    return distances.min() - np.linalg.norm(scan.spacing) / 2


def on_volume(segment, volume):
    return slicer.util.arrayFromSegmentBinaryLabelmap(segment.node, segment.segment_id, volume) > 0


def at(array, scan, points):
    """An array's values at (..., 3) RAS points."""
    return array[tuple(np.rint(transform_points(scan.ras_to_ijk, points)).astype(int).T[::-1])]


def marks(kind):
    """The point list of the clicks of one kind."""
    return slicer.mrmlScene.GetFirstNodeByName(f"DeepAction {kind} clicks")


def rows(user):
    """The table of figures, as {name: {heading: text}}. Empty while it is hidden."""
    user.settle()
    columns = user.reads_table("Organs") if user.find("Organs").isVisible() else {"Organ": []}
    names = [cell.partition("\n") for cell in columns.pop("Organ")]
    return {
        name: {"Flags": flags.strip("()").replace(")\n(", ", ")}
        | {heading: cells[row] for heading, cells in columns.items()}
        for row, (name, _, flags) in enumerate(names)
    }


def census():
    """How many nodes of each class the scene holds, the singletons aside."""
    return Counter(node.GetClassName() for node in slicer.mrmlScene.GetNodes() if not node.GetSingletonTag())


def observers_left():
    """The modules' objects that still observe something."""
    mixins = (each for each in gc.get_objects() if issubclass(type(each), slicer.util.VTKObservationMixin))
    return [each for each in mixins if each.Observations]


def save_and_reopen(folder):
    assert slicer.mrmlScene.WriteToMRB(str(folder / "scene.mrb"))
    slicer.mrmlScene.Clear()
    assert slicer.mrmlScene.ReadFromMRB(str(folder / "scene.mrb"))


def open_without_the_extension(path):
    """A scene of its own, which no module observes."""
    scene = slicer.vtkMRMLScene()
    slicer.mrmlScene.CopyRegisteredNodesToScene(scene)
    scene.SetDataIOManager(slicer.mrmlScene.GetDataIOManager())
    scene.SetCacheManager(slicer.mrmlScene.GetCacheManager())
    assert scene.ReadFromMRB(str(path))
    return scene


def seen(user, result, view="3D"):
    """Whether a view draws a result's segment."""
    display = result.node.GetDisplayNode()
    assert display.GetSegmentVisibility(result.segment_id)
    return user.sees(partial(display.SetSegmentVisibility, result.segment_id), view)


def tags(segment):
    """DeepAction's, of either format. The Data module's tooltip prints them, and the segment filter searches them."""
    texts = {name: vtk.reference("") for name in TAGS}
    return {name: str(text) for name, text in texts.items() if segment.GetTag(name, text)}
