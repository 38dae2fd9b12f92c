"""The pictures and Sample Data thumbnail of DeepActionReg, from the generated pair."""

import numpy as np
import slicer
from phantom.scene import add_phantom
from PIL import Image
from slicer_modules.scenes import add_volume

from deepaction.segmentation.demo_scan import demo_scan
from host.icons import draw_brain_icon, icon_folder


def take(application, user, picture):
    from DeepActionRegLib.sample import load_sample

    draw_brain_icon()
    load_sample()
    module = application.open_module("DeepActionReg")
    logic = module.logic
    picture("result", "Correct brain shift")
    picture("edges", "Edges")
    picture("before", "Before")
    user.click("After")
    picture("checkerboard", "Checkerboard")
    for click in "Colour", "Before":
        user.click(click)
    thumbnail = Image.fromarray(user.look("Green")).resize((260, 258), Image.LANCZOS)
    thumbnail.save(icon_folder("DeepActionReg") / "DeepActionDemoBrain.png")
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
