"""The generated phantom as a segmentation node, made with Slicer's own functions."""

import numpy as np
import slicer
from phantom.generated import AORTA, NAMES, STOMACH, phantom

COLOURS = {1: (0.87, 0.51, 0.4), 2: (0.62, 0.42, 0.64), 3: (0.3, 0.6, 0.9), 4: (0.3, 0.8, 0.8)}
COLOURS |= {STOMACH: (0.9, 0.8, 0.3), AORTA: (0.9, 0.2, 0.2)}


def add_phantom(**more):
    """`more` are masks of further segments, by name."""
    grid = slicer.util.addVolumeFromArray(phantom().array, phantom().ijk_to_ras)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Phantom")
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(grid)
    segments = [(name, mask, (0.5, 0.5, 0.5)) for name, mask in more.items()]
    for name, mask, colour in segments + [(NAMES[n], phantom().array == n, COLOURS[n]) for n in NAMES]:
        node.GetSegmentation().AddEmptySegment(f"ID {name}", name, colour)
        slicer.util.updateSegmentBinaryLabelmapFromArray(mask.astype(np.uint8), node, f"ID {name}", grid)
    slicer.mrmlScene.RemoveNode(grid)
    return node
