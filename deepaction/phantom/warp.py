"""Warping a labelled phantom onto a patient's scan: the paper's Fig. 6."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from deepaction.episode import State
from deepaction.errors import InputError
from deepaction.files.images import ImageSource, read_volume
from deepaction.files.output import PathLike
from deepaction.geometry.icosphere import subdivided, subdivisions_of
from deepaction.geometry.masks import laid_over
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.metrics import dice
from deepaction.geometry.volume import Volume
from deepaction.organs import flag_suffix, spoken
from deepaction.phantom.checks import require_plausible
from deepaction.phantom.edge_match import SEARCH_LEVELS, VOXEL_MM, Edges
from deepaction.phantom.phantom import PhantomLabels, PhantomOrgan, organs_of, read_phantom
from deepaction.phantom.spline import Spline, jacobian_range, without_folds
from deepaction.phantom.spline_fit import SplineFit, Stiffness, SurfacePair, fit_affine
from deepaction.segmentation.corrections.episodes import ScanEpisode
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.model_choice import agents_for
from deepaction.segmentation.organ_result import OrganResult
from deepaction.segmentation.scan_agent import ScanAgent
from deepaction.segmentation.segment import found_organs, run_each
from deepaction.segmentation.together import run_together

POOR_FIT, CUT_IN_PHANTOM = "poor fit", "partial in the phantom"
_POOR_BELOW_DICE = 80
_MAX_ERROR_RATIO = 1.1
_TRUSTED_MM = 3.0  # a vertex with this expected error pulls half as hard as a certain one


@dataclass(frozen=True, eq=False)
class WarpedOrgan:
    """One of the organs that guided the warp."""

    values: tuple[int, ...]  # in the phantom and in the warped labelmap
    agreement: float  # Dice, in percent, of the warped organ with the one that the agent found
    flags: tuple[str, ...]
    found: OrganResult  # the patient's organ, and the steps from the phantom's to it


@dataclass(frozen=True, eq=False)
class Warping:
    """The result of `warp`."""

    labels: Volume  # every label of the phantom, on the scan's grid
    spline: Spline  # from the scan to the phantom, in RAS
    organs: dict[str, WarpedOrgan]  # those that guided the warp
    not_found: tuple[str, ...]  # named in the phantom and not in the scan; they are carried along like other labels
    notices: tuple[str, ...]  # sentences for the user
    model_name: str
    modality: str
    device: str

    @cached_property
    def labelmap(self) -> sitk.Image:
        """With the phantom's own values, on the scan's grid."""
        return laid_over(sitk.GetImageFromArray(self.labels.array), self.labels)

    @cached_property
    def transform(self) -> sitk.CompositeTransform:
        """From the scan to the phantom, as `sitk.Resample` wants it. Always in true millimetres."""
        return self.spline.to_itk()

    @cached_property
    def jacobian_range(self) -> tuple[float, float]:
        """The smallest and the largest volume in the phantom for a unit of volume in the patient."""
        return jacobian_range(self.spline)

    def summary(self) -> list[str]:
        """Lines for the user: each organ's agreement and flags, the Jacobian's range, and the notices."""
        lines = [
            f"{name}: agreement {organ.agreement:.0f} %" + flag_suffix(organ.flags)
            for name, organ in self.organs.items()
        ]
        return [
            *lines,
            "No folds: the Jacobian runs from {:.2f} to {:.1f}.".format(*self.jacobian_range),
            *self.notices,
        ]


def warp(
    phantom: ImageSource,
    scan: ImageSource,
    labels: PhantomLabels,
    *,
    model: PathLike | None = None,
    device: str | None = None,
    modality: str | None = None,
    series: str | int | None = None,
    on_progress: Callable[[str], None] = lambda _text: None,
) -> Warping:
    """Warp every label of a phantom or atlas onto a patient's CT or MRI (the paper's Fig. 6).

    Args:
        phantom: A labelmap, as a path, SimpleITK image or Volume.
        scan: The patient's scan, likewise.
        labels: The phantom's value, or values, for each organ that is to guide the warp, such as {"liver": 6}.
        model: A segmentation model's file, or a shipped one's name. By default it is chosen for the scan.
        device: "numpy", "cpu", "cuda" or "cuda:N". The default is torch's GPU, else its CPU, else numpy.
        modality: "CT" or "MR", instead of detecting it.
        series: Which DICOM series or 4D volume of the scan, by its number from 1 or its UID.
        on_progress: Called with a short text at each stage.

    Returns:
        The phantom's labels on the scan's grid, and the transform, which is free of folds.

    Raises:
        InputError: An image cannot be used, or a label cannot be the organ that it is given as.
        OrganNotFound: None of the organs is in the scan.
    """
    phantom, scan = read_phantom(phantom), read_volume(scan, series)
    organs = organs_of(phantom, labels)
    agents = agents_for(scan, [*organs], model, device, modality)
    on_progress("Reading the phantom's organs…")
    templates = {name: agent.model.template(name) for agent in agents for name in agent.model.spec.organs}
    require_plausible(organs, templates)
    meshes = {name: organ.fitted(templates[name]) for name, organ in organs.items()}

    agents[0].detected.require_suitable([*organs])
    if agents[0].detected.pose.is_mirrored:
        raise InputError("The scan shows mirrored anatomy, and a phantom cannot be warped onto that without folding.")

    on_progress("Carrying them onto the patient's…")
    segmentation = found_organs(_episodes_from(meshes, agents), agents)
    found, missing = segmentation.organs, segmentation.not_found

    on_progress("Fitting the warp…")
    pairs = [_surface_pair(organ, organs[name], meshes[name]) for name, organ in found.items()]
    fit = SplineFit(pairs, fit_affine(pairs), scan.ijk_to_ras[:3, :3], Stiffness())
    fit.run()
    edges = _edges_around(pairs, agents[0].detected)
    # This includes the organs that the patient lacks, as the scan has no edges for them.
    located = [name for name in organs if name in agents[0].detected.model.spec.located]  # not the lungs in an MRI
    placed = [value for name in located for value in organs[name].values]
    for search in SEARCH_LEVELS:
        on_progress("Matching the other labels to the scan…")
        if springs := edges.springs(phantom, fit.spline, placed, search):
            fit.add(springs)
    spline = without_folds(fit.spline)
    warped = replace(spline.resample(phantom, scan), header_unit_mm=scan.header_unit_mm)
    notices = *segmentation.notices, *(f"Phantom: {text}" for text in phantom.notices)
    return Warping(
        warped,
        spline,
        {name: _warped_organ(organ, organs[name], warped) for name, organ in found.items()},
        missing,
        notices + _notices(len(found), [x for x in missing if x in located]),
        segmentation.model_name,
        segmentation.modality,
        segmentation.device,
    )


def _episodes_from(meshes: dict[str, Mesh], agents: Sequence[ScanAgent]) -> list[ScanEpisode]:
    """Run an episode from each of the phantom's organs, placed where the detector finds the patient's.

    An organ that is very unlike the patient's can mislead the agent. If an episode from the agent's own template
    ends with a clearly lower expected error, that one is taken. Both meshes have corresponding vertices.
    """
    usual = run_each(agents, _placed)
    pairs = [(_in_place_of(episode, meshes[episode.agent.organ]), episode) for episode in usual]
    run_together([episode for pair in pairs for episode in pair])
    return [theirs if _error(ours) > _MAX_ERROR_RATIO * _error(theirs) else ours for ours, theirs in pairs]


def _placed(agent: ScanAgent) -> ScanEpisode:
    episode = ScanEpisode(agent)
    episode.place()
    return episode


def _in_place_of(usual: ScanEpisode, mesh: Mesh) -> ScanEpisode:
    arms = (mesh.vertices - mesh.vertices.mean(axis=0)) @ usual.agent.detected.pose.linear.T
    episode = ScanEpisode(usual.agent)
    episode.start_from(State((arms + usual.state.points.mean(axis=0)).astype(np.float32), mesh.faces))
    return episode


def _error(episode: ScanEpisode) -> float:
    return float(episode.propose().expected_error_mm.mean())


def _surface_pair(found: OrganResult, organ: PhantomOrgan, start: Mesh) -> SurfacePair:
    """A finer mesh keeps the coarser one's vertices first, so each vertex's start in the phantom is known."""
    levels = [subdivisions_of(mesh.faces) for mesh in (start, found.mesh)]
    trust = found.seen / (1 + np.square(found.expected_error_mm / _TRUSTED_MM))
    return SurfacePair(found.mesh, organ.surface, organ.phantom, trust, subdivided(start.vertices, *levels))


def _edges_around(pairs: list[SurfacePair], detected: DetectedScan) -> Edges:
    vertices, margin = np.concatenate([pair.mesh.vertices for pair in pairs]), Stiffness().margin_mm
    box = np.array([vertices.min(axis=0) - margin, vertices.max(axis=0) + margin])
    roi = detected.normaliser.extract(detected.scan, VOXEL_MM / 2, box)
    return Edges(Volume(roi.values, roi.ijk_to_ras), detected.normaliser.window)


def _warped_organ(found: OrganResult, organ: PhantomOrgan, warped: Volume) -> WarpedOrgan:
    inside = np.logical_or.reduce([warped.array == value for value in organ.values])
    agreement = dice(Volume(inside.view(np.uint8), warped.ijk_to_ras), found.mask)
    flags = found.flags + (CUT_IN_PHANTOM,) * organ.is_cut + (POOR_FIT,) * bool(agreement < _POOR_BELOW_DICE)
    return WarpedOrgan(organ.values, agreement, flags, found)


def _notices(guides: int, missing: list[str]) -> tuple[str, ...]:
    notices = [
        f"No {spoken(name)} was found in the scan. The phantom's is carried along like any other label: "
        "remove it if the patient has none."
        for name in missing
    ]
    if guides == 1:
        notices.append("Only one organ guides the warp, so structures that do not touch it are placed roughly.")
    return tuple(notices)
