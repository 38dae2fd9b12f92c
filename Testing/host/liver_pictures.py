"""The pictures, icons and Sample Data thumbnail of DeepActionSeg, from the generated scan."""

import numpy as np
import slicer
from PIL import Image
from PyQt5 import QtCore, QtGui

import host
from deepaction.tasks.demo_scan import demo_scan

ICONS = host.REPOSITORY / "DeepActionSeg" / "Resources" / "Icons"
BLUE = QtGui.QColor(50, 130, 215)


def draw_arrow(painter):
    """The arrow that both icons have, pointing down from the origin."""
    corners = (-6, 0), (6, 0), (6, 34), (16, 34), (0, 58), (-16, 34), (-6, 34)
    painter.setPen(QtGui.QPen(QtCore.Qt.white, 2.5))
    painter.setBrush(BLUE)
    painter.drawPolygon(*(QtCore.QPoint(*corner) for corner in corners))


def draw_icon():
    """A liver, and the dashed template that an arrow moves onto it."""
    liver = QtGui.QPainterPath(QtCore.QPointF(30, 86))
    for curve in (28, 56, 52, 50, 74, 56), (92, 60, 112, 55, 122, 60), (118, 74, 100, 85, 84, 91):
        liver.cubicTo(*curve)
    for curve in (70, 97, 60, 114, 42, 120), (30, 122, 31, 104, 30, 86):
        liver.cubicTo(*curve)
    icon = QtGui.QImage(128, 128, QtGui.QImage.Format_ARGB32)
    icon.fill(0)
    painter = QtGui.QPainter(icon)
    painter.setRenderHint(painter.Antialiasing)
    painter.strokePath(liver.translated(-24, -44), QtGui.QPen(BLUE, 4, QtCore.Qt.DotLine, QtCore.Qt.RoundCap))
    painter.fillPath(liver, QtGui.QColor(221, 130, 101))
    painter.strokePath(liver, QtGui.QPen(QtGui.QColor(140, 62, 45), 4, join=QtCore.Qt.RoundJoin))
    painter.translate(36, 30)
    painter.rotate(-28)
    draw_arrow(painter)
    painter.end()
    for path in ICONS / "DeepActionSeg.png", host.REPOSITORY / "Resources" / "DeepAction.png":
        icon.save(str(path))


def draw_thumbnail(scan, liver):
    slice_ = scan.array[liver.array.sum(axis=(1, 2)).argmax()]
    grey = Image.fromarray(np.interp(slice_, (-150, 250), (0, 255)).astype(np.uint8))
    grey.resize((260, round(260 * grey.height / grey.width)), Image.LANCZOS).save(ICONS / "DeepActionDemoCT.png")


def worst_spot(mesh, liver):
    """The point of the drawn liver's boundary that lies farthest from the mesh."""
    from scipy import ndimage, spatial

    edge = np.argwhere((liver.array > 0) & ~ndimage.binary_erosion(liver.array))[:, ::-1]
    points = edge @ liver.ijk_to_ras[:3, :3].T + liver.ijk_to_ras[:3, 3]
    return points[spatial.KDTree(mesh.vertices).query(points)[0].argmax()]


def take(application, user, picture):
    scan, liver = demo_scan()
    draw_icon()
    draw_thumbnail(scan, liver)
    from DeepActionSegLib.sample import load_sample

    load_sample()
    module = application.open_module("DeepActionSeg")
    logic = module.logic
    picture("result", "Segment liver")
    others = "Spleen", "Right kidney", "Left kidney"
    picture("organs", *others, "Segment 4 organs")
    picture("uncertainty", "Show uncertainty", "Least certain spot")
    for click in "Add points", "Correct", "Show uncertainty", *others:
        user.click(click)
    logic.parameters.remove("Output")
    logic.discard_episode()
    user.click("Segment liver")
    spot = worst_spot(logic.history.steps[-1].mesh, liver)
    slicer.modules.markups.logic().JumpSlicesToLocation(*spot, False)
    user.click("Correct")
    user.click("Add points")
    user.click_at(spot)
    picture("correction", "Add points")
    for click in "Remove all", "Correct", "Segment liver", "Watch and step":
        user.click(click)
    user.click_row("Steps", [step.action for step in logic.history.steps].index("non_rigid"))
    picture("stepping")
    user.click_row("Steps", 0)
    picture("preview", "Non-rigid")
    picture("handles", "Non-rigid", "Handles")
    application.close_module(module)
