"""What prompts gain. A simulated user clicks at the deepest voxel of the error."""

from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import deepaction
from benchmarks.patients import read, run_studies
from benchmarks.tables import table
from deepaction import OrganNotFound
from deepaction.geometry.crops import holds
from deepaction.geometry.metrics import border_points, dice, score
from deepaction.geometry.transform import transform_points
from deepaction.training.corrections.simulated_user import deepest_errors


def clicks(group):
    """Twenty times Include or Exclude."""
    report(group, click, 20)


def boundary_points(group):
    """Five points, each on the true outline in a slice, beside the deepest error."""
    report(group, pin, 5)


def click(episode, truth):
    (error,) = deepest_errors(episode.mask, truth)
    return error.position, (episode.include if error.inside else episode.exclude)(error.position)


def pin(episode, truth):
    (error,) = deepest_errors(episode.mask, truth)
    outline = truth.array > ndimage.binary_erosion(truth.array, ndimage.generate_binary_structure(2, 1)[None])
    border = transform_points(truth.ijk_to_ras, np.argwhere(outline)[:, ::-1])
    near = border[np.linalg.norm(border - error.position, axis=1) < 2 * error.depth_mm + truth.spacing.max()]
    near = near if len(near) else error.position[None]
    position = near[KDTree(border_points(episode.mask)).query(near)[0].argmax()]
    return position, episode.pin(position)


def corrected(episode, truth, prompt, count):
    """Dice before and after each prompt, the largest distance before and after five, and the most ml beyond 30 mm."""
    dices, largest, far_ml = [dice(episode.mask, truth)], [score(episode.mask, truth).largest_distance_mm], 0
    for number in range(1, count + 1):
        position, step = prompt(episode, truth)
        changed, mask = step.edit.voxels, episode.mask
        places = transform_points(changed.ijk_to_ras, np.argwhere(changed.array)[:, ::-1])
        if dices[-1] > 95:
            far_ml = max(far_ml, (np.linalg.norm(places - position, axis=1) > 30).sum() * changed.voxel_ml)
        assert all((holds(mask, one.points) == one.inside).all() for one in episode.state.prompts)
        dices.append(dice(mask, truth))
        if number == 5:
            largest.append(score(mask, truth).largest_distance_mm)
    return dices, largest, far_ml


def report(group, prompt, count):
    results = {}
    for modality in "ct", "mr":
        for patient in read(modality, group):
            for organ in patient.organs:
                episode = deepaction.segmentation_episode(patient.scan, organ)
                try:
                    episode.run()
                except OrganNotFound:
                    continue
                result = corrected(episode, patient.mask(organ).cropped_to_content(), prompt, count)
                results[modality, organ, patient.name] = result
                print(patient.name, organ, *(np.round(x, 2) for x in (result[0][::5], *result[1:])), flush=True)
    kinds = {
        "Over Dice 90": [one for one in results.values() if one[0][0] > 90],
        "of which CT": [one for key, one in results.items() if one[0][0] > 90 and key[0] == "ct"],
        "Under Dice 90": [one for one in results.values() if one[0][0] <= 90],
    }
    header = "", "Results", "Dice", "After 5", "Last", "Missing Dice won back by 5", "Largest distance, mm", "Worst one"
    print(table(header, [(name, *summary(kind)) for name, kind in kinds.items() if kind]))
    changes = [after - before for dices, *_ in results.values() for before, after in pairwise(dices)]
    print(f"{sum(change < -0.15 for change in changes)} of {len(changes)} prompts cost more than 0.15 Dice.")
    print(f"On results over 95, at most {max(one[2] for one in results.values()):.2f} ml changed beyond 30 mm.")


def summary(results):
    dices, largest = (np.array([one[part] for one in results]) for part in (0, 1))
    won = np.mean((dices[:, 5] - dices[:, 0]) / (100 - dices[:, 0]))
    means = (f"{dices[:, n].mean():.1f}" for n in (0, 5, -1))
    distances = "{:.1f} to {:.1f}".format(*largest.mean(axis=0))
    return len(results), *means, f"{100 * won:.0f} %", distances, f"{np.diff(dices).min():+.2f}"


if __name__ == "__main__":
    run_studies(__doc__, clicks, boundary_points)
