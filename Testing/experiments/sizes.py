"""Parameters, and the floating-point operations of matrix products and convolutions. Nothing is trained."""

import torch
from torch.utils.flop_counter import FlopCounterMode

import deepaction
from benchmarks.reference_scan import reference_scan
from benchmarks.tables import table
from deepaction.geometry.transform import affine
from deepaction.segmentation.mesh_agent import MeshAgent
from deepaction.segmentation.model import Model
from deepaction.segmentation.scan_agent import RoiCache
from experiments.agents import ours, the_papers
from experiments.unet import VOXEL_MM, network

_REGION = (80, 80, 96)  # voxels: the usual region around a liver


def sizes(laboratory):
    scan = reference_scan()
    shipped = deepaction.segmentation_episode(scan, device="cpu").agent
    rows = [
        (
            "`ct_liver`, with the detector: the reference scan, whole",
            shipped.model,
            lambda: deepaction.segment(scan, device="cpu"),
        )
    ]
    models = {
        "`ct_liver`": shipped.model,
        "Ours here": Model(ours().model_spec).initialise(),
        "The paper's": Model(the_papers().model_spec).initialise(),
    }
    for name, model in models.items():
        agent, state = MeshAgent(model, "liver", RoiCache(shipped.detected, model.spec.window)), shipped.start(affine())
        for level in model.levels:
            rows.append(
                (f"{name}: a step of {len(state.points):,} vertices", level, lambda a=agent, s=state: a.propose(s, 1))
            )
            state = shipped.refine(state) if not state.level else state
    unet = network().eval()
    across = " x ".join(f"{VOXEL_MM * count:g}" for count in _REGION[::-1])
    rows.append((f"3D U-Net: a region of {across} mm", unet, lambda: unet(torch.zeros(1, 1, *_REGION))))
    return table(("", "Million parameters", "GFLOP"), [(name, _millions(net), _giga(work)) for name, net, work in rows])


def _millions(layers):
    return f"{sum(weights.numel() for weights in layers.parameters()) / 1e6:.2f}"


def _giga(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return f"{counter.get_total_flops() / 1e9:.1f}"
