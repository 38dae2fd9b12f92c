"""Brain shift: from the images and landmarks to the moved landmarks and the warped MRI."""

import shutil
from functools import partial

import host
import numpy as np
import SimpleITK as sitk

import deepaction
from benchmarks.brain_shift import niftyreg, real_pairs
from benchmarks.speed.timing import clicked_steps, command, in_turns, module_open, once, python_steps, size_of
from benchmarks.tables import table
from deepaction.files.landmarks import Landmarks, write_landmarks


def register(folder):
    pairs = {pair.name: pair for pair in real_pairs()[:3]} | {"Generated whole head": deepaction.sample_pair()}
    rows = [(f"{name} {size_of(pair.mri.to_image())}", *_times(pair, folder)) for name, pair in pairs.items()]
    header = "Seconds", "Python", "Module", "Command", "NiftyReg", "Step: Python", "Module", "Dragged landmark: module"
    return table(header, rows)


def _times(pair, folder):
    host.start_with("DeepActionReg")
    import slicer
    from slicer_modules import scenes

    mri, sweep, landmarks = folder / "mri.nii", folder / "us.nii", folder / "landmarks.mrk.json"
    sitk.WriteImage(pair.mri.to_image(), mri)
    sitk.WriteImage(pair.ultrasound.to_image(), sweep)
    write_landmarks(landmarks, Landmarks(pair.mri_points, [f"L{n}" for n in range(len(pair.mri_points))]))
    files = ["--mri", mri, "--us", sweep, "--landmarks", landmarks]
    files += ["-o", folder / "moved.csv", "--warped", folder / "warped.nii"]
    stepped = python_steps(deepaction.registration_episode(pair.mri, pair.ultrasound, pair.mri_points))

    points = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "Landmarks")
    slicer.util.updateMarkupsControlPointsFromArray(points, pair.mri_points)
    nodes = scenes.add_volume(pair.mri, "MRI"), scenes.add_volume(pair.ultrasound, "Ultrasound"), points
    with module_open("DeepActionReg") as (logic, user):
        for box, node in zip(("MRI", "Ultrasound", "Landmarks"), nodes, strict=True):
            user.choose(box, node.GetName())

        def click():
            logic.remove_correction()
            user.settle()
            return once(lambda: user.click("Correct brain shift"))

        def drag(index):
            logic.results.points.SetNthControlPointPosition(index, *logic.correction.estimate.points[index] + 0.5)
            user.settle()

        call = partial(once, lambda: deepaction.register(pair.mri, pair.ultrasound, pair.mri_points).warped_mri())
        times = [*in_turns([call, click], 3), once(partial(command, "register", *files))]
        drags = [once(partial(drag, index)) for index in range(3)]
        clicked = clicked_steps(user, logic)
    peer = f"{once(partial(niftyreg, mri, sweep)):.1f}" if shutil.which("reg_aladin") else "not installed"
    return *(f"{took:.1f}" for took in times), peer, *(f"{np.median(one):.3f}" for one in (stepped, clicked, drags))
