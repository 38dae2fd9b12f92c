"""The pictures, icon and Sample Data thumbnail of DeepActionReg, from the generated pair."""

import numpy as np
import slicer
from phantoms.scene import add_phantom
from PIL import Image
from PyQt5 import QtCore, QtGui
from slicer_modules.scenes import add_volume

import host
from deepaction.tasks.demo_scan import demo_scan
from host.liver_pictures import draw_arrow

ICONS = host.REPOSITORY / "DeepActionReg" / "Resources" / "Icons"


def draw_icon():
    """A brain, the fan of a sweep on it, and an arrow for the shift."""
    brain = QtGui.QPainterPath()
    for x, y, radius in (24, 74, 19), (38, 52, 20), (64, 44, 21), (90, 52, 20), (105, 76, 19), (88, 96, 20):
        lobe = QtGui.QPainterPath()
        lobe.addEllipse(QtCore.QPointF(x, y), radius, radius)
        brain = brain.united(lobe)
    middle = QtGui.QPainterPath()
    middle.addEllipse(QtCore.QPointF(60, 80), 40, 29)
    brain = brain.united(middle)
    fan = QtGui.QPainterPath(QtCore.QPointF(64, 4))
    fan.arcTo(QtCore.QRectF(64 - 98, 4 - 98, 196, 196), -116, 52)
    fan.closeSubpath()
    icon = QtGui.QImage(128, 128, QtGui.QImage.Format_ARGB32)
    icon.fill(0)
    painter = QtGui.QPainter(icon)
    painter.setRenderHint(painter.Antialiasing)
    for path, inside, edge in (brain, (232, 190, 195), (140, 85, 95)), (fan, (255, 185, 60, 225), (175, 105, 10)):
        painter.fillPath(path, QtGui.QColor(*inside))
        painter.strokePath(path, QtGui.QPen(QtGui.QColor(*edge), 4, join=QtCore.Qt.RoundJoin))
    painter.translate(64, 36)
    draw_arrow(painter)
    painter.end()
    icon.save(str(ICONS / "DeepActionReg.png"))


def take(application, user, picture):
    from DeepActionRegLib.sample import load_sample

    draw_icon()
    load_sample()
    module = application.open_module("DeepActionReg")
    logic = module.logic
    picture("result", "Correct brain shift")
    picture("before", "Before")
    Image.fromarray(user.look("Green")).resize((260, 258), Image.LANCZOS).save(ICONS / "DeepActionDemoBrain.png")
    for click in "After", "Shifts and errors":
        user.click(click)
    truth = slicer.util.arrayFromMarkupsControlPoints(logic.inputs["Reference"])
    found = logic.correction.estimate.points
    worst = int(np.linalg.norm(found - truth, axis=1).argmax())
    logic.move_landmark(worst, truth[worst])
    user.click_row("Shifts", worst)
    picture("table")
    for click in "Undo move", "Shifts and errors", "Watch and step":
        user.click(click)
    user.click_row("Steps", 1)
    picture("stepping")
    user.click("Watch and step")
    take_phantom(user, picture, logic)
    application.close_module(module)


def take_phantom(user, picture, logic):
    from deepaction.slicer_support import views

    slicer.mrmlScene.Clear()
    logic.phantom.choose_phantom(add_phantom())
    logic.phantom.choose_scan(add_volume(demo_scan()[0]))
    logic.phantom.choose_segment("left_kidney", "Niere links")
    for click in "Warp a phantom", "Warp phantom":
        user.click(click)
    logic.phantom.warped.CreateClosedSurfaceRepresentation()
    views.centre_slices(np.array([(-12, -22, 30)]))
    views.centre_cameras(np.array([(-110, -60, -100), (110, 60, 100)]))
    picture("phantom")
