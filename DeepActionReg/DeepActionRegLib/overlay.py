"""The ultrasound in colour over the MRI, in the slice views."""

import numpy as np
import slicer

from deepaction.geometry.volume import Volume
from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import Node, add_colour_ramp
from deepaction.slicer_support.scan import ScanNode

_GREY, _COLOURS = "vtkMRMLColorTableNodeGrey", "DeepAction ultrasound"
_RAMP = (25, 5, 0, 255), (170, 50, 0, 255), (255, 150, 0, 255), (255, 245, 110, 255)
_OPACITY = 0.45


def show(mri: Node | None, sweep: Node | None) -> None:
    """The views keep their place if they show either image already, so that before and after can be compared."""
    in_front = views.shown_volume("foreground")
    overlaid = sweep is not None and in_front is sweep
    is_copy = in_front is not None and bool(in_front.GetHideFromEditors())  # a match view's, of the sweep
    fit = mri is not None and not overlaid and not is_copy and views.shown_volume() is not mri
    slicer.util.setSliceViewerLayers(background=mri, foreground=sweep, fit=fit)
    if sweep is not None and not (overlaid and opacity()):
        set_opacity(_OPACITY)


def colour(sweep: ScanNode) -> None:
    """Unless the user has given it colours of their own."""
    display = sweep.node.GetDisplayNode()
    if display is None or display.GetColorNodeID() != _GREY:
        return
    tables = (node for node in slicer.util.getNodesByClass("vtkMRMLColorTableNode") if node.GetName() == _COLOURS)
    display.SetAndObserveColorNodeID((next(tables, None) or add_colour_ramp(_COLOURS, _RAMP, 256)).GetID())
    show_only_echoes(sweep.node, sweep.volume, (5, 99.5))


def show_only_echoes(node: Node, sweep: Volume, percentiles: tuple[float, float]) -> None:
    """Fit the window to percentiles of the echoes, and make the empty background transparent."""
    display, sample = node.GetDisplayNode(), sweep.array[::2, ::2, ::2]
    if len(echoes := sample[sample > 0]):
        if display.GetAutoWindowLevel():  # Slicer's would count the background
            display.SetAutoWindowLevel(False)
            display.SetWindowLevelMinMax(*np.percentile(echoes, percentiles))
        display.SetThreshold(float(echoes.min()), node.GetImageData().GetScalarRange()[1])
        display.ApplyThresholdOn()


def opacity() -> float:
    return max((composite.GetForegroundOpacity() for composite in views.slice_composites()), default=0)


def set_opacity(share: float) -> None:
    slicer.util.setSliceViewerLayers(foregroundOpacity=share)
