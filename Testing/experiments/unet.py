"""The baseline: MONAI's 3D U-Net. As in the paper, it is given a region around the true liver."""

import time
from functools import partial

import numpy as np
import torch
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from scipy import ndimage

from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.segmentation.observation import windowed
from deepaction.training.augmentation.appearance import vary_organ, vary_scanner
from deepaction.training.augmentation.distortion import random_linear, tensor
from deepaction.training.progress import log
from deepaction.training.segment_recipe import Augmentation
from experiments.agents import START_RANGE_MM

VOXEL_MM, PATCH, BATCH, LEARNING_RATE = 3.0, 64, 2, 5e-3
_MULTIPLE = 16  # of voxels, as the network halves its input four times


def network():
    layers = UNet(3, 1, 1, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch", act="leakyrelu")
    return layers.to(memory_format=torch.channels_last_3d)


def region(patient):
    """An empty upright block around the liver."""
    corners = patient.masks["liver"].corners
    low, high = corners.min(axis=0) - START_RANGE_MM / 2, corners.max(axis=0) + START_RANGE_MM / 2
    size = np.ceil((high - low) / VOXEL_MM / _MULTIPLE).astype(int) * _MULTIPLE
    return Roi(torch.empty(*size[::-1]), affine(VOXEL_MM * np.eye(3), (low + high - VOXEL_MM * (size - 1)) / 2))


def unet_dice(laboratory, agent):
    """Trained on the patients that an agent was and for as long, and scored on each of those that it was not."""
    unet, window = network(), agent.model.spec.window
    basis = [patient.name for patient in agent.patients], window, agent.minutes, VOXEL_MM, PATCH, LEARNING_RATE
    unet.load_state_dict(laboratory.run().cached("unet", basis, partial(_train, agent.patients, window, agent.minutes)))
    return np.array([dice(_segment(unet.eval(), one, window), one.masks["liver"]) for one in agent.held_out])


def _image(patient):
    return patient.normaliser.extract(patient.scan, VOXEL_MM, None, CPU)


def _train(patients, window, minutes, rng):
    cases = [(_image(one), _label(one), one.truths["liver"], region(one).positions().flatten(0, 2)) for one in patients]
    grid = affine(VOXEL_MM * np.eye(3), [-VOXEL_MM * PATCH / 2] * 3)
    offsets, amount = Roi(torch.empty(PATCH, PATCH, PATCH), grid).positions(), Augmentation(thick_slices=0)

    def example():
        """With the agent's diseases, contrasts and noise."""
        image, label, truth, places = cases[rng.integers(len(cases))]
        centre = places[rng.integers(len(places))].lerp(places[[0, -1]].mean(0), 0.4)
        points = centre + offsets @ tensor(random_linear(rng, 7, 0.09, 0.07))
        patch = vary_organ(Roi(image.interpolate(points), grid), truth.distance.interpolate(points), rng, amount)
        return windowed(vary_scanner(patch, rng, amount, window).values, window)[None], label.interpolate(points)[None]

    unet, loss, start, steps = network(), DiceCELoss(sigmoid=True, batch=True), time.process_time(), 0
    optimiser = torch.optim.AdamW(unet.parameters(), fused=True)
    while (done := (time.process_time() - start) / (60 * minutes)) < 1:
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, done / 0.02, (1 - done) / 0.8)
        images, labels = map(torch.stack, zip(*(example() for _ in range(BATCH)), strict=True))
        optimiser.zero_grad()
        with torch.autocast("cpu", enabled=CPU.fast(images).dtype == torch.bfloat16):
            logits = unet(images)
        loss(logits.float(), labels).backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), 2.0, foreach=True)
        optimiser.step()
        steps += 1
    log.info("U-Net: %d steps in %.1f minutes", steps, minutes)
    return unet.state_dict()


def _label(patient):
    mask = patient.masks["liver"]
    # Beyond the scan's edge the label goes on as the image does; elsewhere a blank rim ends it.
    start = np.round((patient.scan.ras_to_ijk @ mask.ijk_to_ras)[:3, 3])
    before, after = (start > 0).astype(int), (start + mask.size < patient.scan.size).astype(int)
    values = np.pad(mask.array, np.stack([before, after], axis=1)[::-1])
    return Roi(tensor(values), mask.ijk_to_ras @ affine(offset=-before))


@torch.no_grad()
def _segment(unet, patient, window):
    """Its largest piece, on the scan's own grid."""
    around, scan = region(patient), patient.scan
    logits = unet(windowed(_image(patient).interpolate(around.positions()), window)[None, None])[0, 0]
    voxels = Roi(torch.empty(scan.array.shape), scan.ijk_to_ras).positions()
    pieces, _ = ndimage.label(Roi(logits, around.ijk_to_ras).sample(voxels) > 0)
    largest = 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()
    return Volume((pieces == largest).view(np.uint8), scan.ijk_to_ras)
