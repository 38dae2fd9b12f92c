"""Times the DeepActionSeg panel on the reference scan: from a click until the scene and panel are up to date.

Rendering is left out. Run from Testing/ as `python -m benchmarks.module_speed`, on idle cores.
"""

import time

import host
import numpy as np
from benchmarks.reference_scan import reference_scan

import deepaction

REPEATS = 7


def timed(act):
    """Wall and CPU time in ms."""
    wall, cpu = time.perf_counter(), time.process_time()
    act()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


def main():
    application = host.start_with("DeepActionSeg")
    from host.user import User
    from slicer_modules import scenes

    scan = deepaction.Volume.from_image(reference_scan())
    scenes.add_volume(scan)
    logic, user = application.open_module("DeepActionSeg").logic, User(application)
    times = {"First click, loading torch": [timed(lambda: user.click("Segment liver"))]}

    def one_click():
        logic.parameters.remove("Output")
        logic.discard_episode()
        user.settle()
        return timed(lambda: user.click("Segment liver"))

    times["deepaction.segment"] = [timed(lambda: deepaction.segment(scan, ["liver"]).labelmap) for _ in range(REPEATS)]
    times["Click to segment"] = [one_click() for _ in range(REPEATS)]

    def correction(direction):
        point = scenes.beside_the_surface(logic.history.steps[-1].mesh, direction)
        return timed(lambda: (logic.points_to_edit().AddControlPoint(*point), user.settle()))

    times["Correction"] = [correction(direction) for direction in (*np.eye(3), *-np.eye(3))]
    user.click("Correct")
    times["Removing a correction"] = [timed(lambda: user.click("Remove last")) for _ in times["Correction"]]

    for name in "Watch and step", "Reset":
        user.click(name)
    steps = []
    while logic.can_step:
        steps.append(timed(lambda: user.click("Step")))
    times["Step"], times["Last step, with the segment"] = steps[:-1], steps[-1:]

    print(f"{'ms':30}{'median':>8}{'longest':>9}{'CPU':>8}")
    for name, runs in times.items():
        wall, cpu = np.transpose(runs)
        print(f"{name:30}{np.median(wall):8.0f}{wall.max():9.0f}{np.median(cpu):8.0f}")


if __name__ == "__main__":
    main()
