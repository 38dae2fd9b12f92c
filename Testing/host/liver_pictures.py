"""The pictures and Sample Data thumbnail of DeepActionSeg, from the generated scan."""

import numpy as np
import slicer
from PIL import Image

from deepaction.segmentation.demo_scan import demo_scan
from host.icons import draw_button_icons, draw_liver_icon, icon_folder


def draw_thumbnail(scan, liver):
    slice_ = scan.array[liver.array.sum(axis=(1, 2)).argmax()]
    grey = Image.fromarray(np.interp(slice_, (-150, 250), (0, 255)).astype(np.uint8))
    thumbnail = grey.resize((260, round(260 * grey.height / grey.width)), Image.LANCZOS)
    thumbnail.save(icon_folder("DeepActionSeg") / "DeepActionDemoCT.png")


def lasso(centre, radii):
    """Most of an ellipse in an axial slice."""
    return [centre + np.multiply(radii, (np.cos(angle), np.sin(angle), 0)) for angle in np.linspace(0, 6, 24)]


def take(application, user, picture):
    scan, liver = demo_scan()
    draw_liver_icon()
    draw_button_icons()
    draw_thumbnail(scan, liver)
    from DeepActionSegLib.sample import load_sample

    from deepaction.slicer_support import views

    load_sample()
    module = application.open_module("DeepActionSeg")
    logic = module.logic
    picture("result", "Segment liver")
    others = "Spleen", "Right kidney", "Left kidney"
    picture("organs", *others, "Segment 4 organs")
    picture("uncertainty", "Show uncertainty", "Least certain spot")
    for click in "Correct", "Show uncertainty", *others:
        user.click(click)
    logic.parameters.remove("Output")
    logic.discard_episode()
    user.click("Segment liver")
    logic.output.SetName("DeepActionDemoCT DeepAction")
    vena_cava = np.array((24.0, -12.0, 75.0))
    views.centre_slices(vena_cava[None])
    views.zoom_slices(vena_cava + np.array([[-60], [60]]))
    user.click("Correct")
    user.click("Exclude")
    user.draw(lasso(vena_cava, (12, 9, 0)))
    picture("correction")
    slicer.util.setSliceViewerLayers(background=logic.volume, fit=True)
    views.centre_slices(logic.world_points())
    for click in "Undo all", "Correct", "Watch and step":
        user.click(click)
    user.click_row("Steps", [step.action for step in logic.history.steps].index("non_rigid"))
    picture("stepping")
    user.click_row("Steps", 0)
    picture("preview", "Non-rigid")
    picture("handles", "Non-rigid", "Handles")
    application.close_module(module)
