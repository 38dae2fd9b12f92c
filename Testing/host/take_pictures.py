"""Makes the tutorials' pictures, the icons and the Sample Data thumbnails, from generated scans.

Run from Testing/ as `python -m host.take_pictures [segment] [register] [cohort]`.
"""

import sys
from functools import partial

import slicer

import host
from host import brain_pictures, cohort_pictures, liver_pictures
from host.user import User

TUTORIALS = {
    "segment": ("DeepActionSeg", liver_pictures),
    "register": ("DeepActionReg", brain_pictures),
    "cohort": ("DeepActionSeg", cohort_pictures),
}


def picture(user, tutorial, name, *clicks):
    for click in clicks:
        user.click(click)
    view = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLViewNode")
    view.SetBoxVisible(False)
    view.SetAxisLabelsVisible(False)
    user.screenshot(host.REPOSITORY / "docs" / "images" / f"{tutorial}-{name}.png")


def main(tutorials):
    for tutorial in tutorials:
        module_name, pictures = TUTORIALS[tutorial]
        application = host.start_with(module_name)
        user = User(application)
        pictures.take(application, user, partial(picture, user, tutorial))
        slicer.mrmlScene.Clear()


if __name__ == "__main__":
    main(sys.argv[1:] or TUTORIALS)
