"""Warping a phantom onto a scan, without the panel."""

import re
from collections.abc import Mapping

import deepaction
from deepaction.episode import OnProgress
from deepaction.errors import InputError
from deepaction.geometry.volume import Volume
from deepaction.organs import CHECK_THIS, ORGANS, PARTIAL, require_known
from deepaction.slicer_support.background import Cancelled
from deepaction.slicer_support.nodes import Node, file_beside, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.runner import Runner
from deepaction.slicer_support.scan import ScanNode
from DeepActionRegLib.phantom_nodes import PhantomCopy, add_transform

PHANTOM, SCAN = "Phantom", "PhantomScan"
_WARPED, _TRANSFORM, _SEGMENTS = "WarpedPhantom", "PhantomTransform", "PhantomSegments"
_SUMMARY = "DeepAction.Summary"
_NOT_FOUND = "not found"  # the flag of an organ that is only carried along


class PhantomLogic:
    """Each warp makes new nodes, so it never overwrites a result that the user has edited."""

    def __init__(self, parameters: Parameters, runner: Runner) -> None:
        self._parameters, self._runner = parameters, runner

    @property
    def phantom(self) -> Node | None:
        return self._parameters.reference(PHANTOM)

    @property
    def scan(self) -> Node | None:
        return self._parameters.reference(SCAN)

    @property
    def warped(self) -> Node | None:
        """The latest warped segmentation."""
        return self._parameters.reference(_WARPED)

    @property
    def transform(self) -> Node | None:
        """Takes whatever lies under it from its place in the phantom to its place in the patient."""
        return self._parameters.reference(_TRANSFORM)

    @property
    def summary(self) -> str:
        """The flags and notices, which are kept with the warped segmentation."""
        return (self.warped and self.warped.GetAttribute(_SUMMARY)) or ""

    @property
    def choices(self) -> dict[str, str]:
        """The phantom's segments' names, by ID."""
        if self.phantom is None:
            return {}
        segmentation = self.phantom.GetSegmentation()
        return {each: segmentation.GetSegment(each).GetName() for each in segmentation.GetSegmentIDs()}

    @property
    def segments(self) -> dict[str, str]:
        """The ID of each organ's segment: as the user chose or, until then, by its name."""
        choices = self.choices
        named = {_words(name): each for each, name in reversed(choices.items())}
        # Lungs are left to the user: most phantoms of the abdomen hold only their bases, which cannot guide a warp.
        by_name = {organ: None if "lung" in organ else named.get(_words(organ)) for organ in ORGANS}
        segments = by_name | self._parameters.get(_SEGMENTS, {})
        return {organ: each for organ, each in segments.items() if each in choices}

    def choose_phantom(self, node: Node | None) -> None:
        if node is not None and not node.IsA("vtkMRMLSegmentationNode"):
            raise InputError(f"{node.GetName()} is not a segmentation. In Data, convert it to a segmentation node.")
        if node is not self.phantom:
            self._parameters.set(_SEGMENTS, None)
        self._parameters.set_reference(PHANTOM, node)

    def choose_scan(self, node: Node | None) -> None:
        if node is not None:
            ScanNode.shown_by(node)  # raises for any other kind of node
        self._parameters.set_reference(SCAN, node)

    def choose_segment(self, organ: str, segment: str | None) -> None:
        """By ID or by name. None leaves the organ out."""
        require_known(organ, [*ORGANS])
        ids = {name: each for each, name in reversed(self.choices.items())} | {each: each for each in self.choices}
        if segment is not None and segment not in ids:
            raise InputError(f"The phantom has no segment {segment!r}.")
        self._parameters.set(_SEGMENTS, self._parameters.get(_SEGMENTS, {}) | {organ: segment and ids[segment]})

    def warp(
        self, phantom: Node | None = None, scan: Node | None = None, segments: Mapping[str, str] | None = None
    ) -> "deepaction.Warping":
        """Add the nodes `transform` and `warped`. If it raises, nothing is added.

        Args:
            phantom: A segmentation node. By default the chosen one.
            scan: The scalar volume node of the patient's CT or MRI. By default the chosen one.
            segments: For each organ to match, the name or ID of the phantom's segment. By default `segments`.

        Raises:
            InputError: An input cannot be used, or a segment cannot be the organ that it is given as.
            OrganNotFound: None of the organs is in the scan.
        """
        self._parameters.require_readable()
        self.choose_phantom(phantom or self.phantom)
        self.choose_scan(scan or self.scan)
        if segments is not None:
            for organ, segment in {**dict.fromkeys(ORGANS), **segments}.items():
                self.choose_segment(organ, segment)
        phantom, scan, chosen = self.phantom, self.scan, self.segments
        if phantom is None or scan is None or not chosen:
            raise InputError("Choose a phantom, a scan, and the phantom's segment for at least one organ.")
        shown = ScanNode.shown_by(scan)
        volume, fingerprint, copy, names = shown.volume, shown.fingerprint, PhantomCopy.of(phantom), self.choices
        try:
            result, layers = self._runner.call(_warp_layers, copy, volume, chosen)
        except InputError as error:  # the user sees segments, not values
            titles = {str(copy.value_of(each)): f'The segment "{name}"' for each, name in names.items()}
            raise InputError(re.sub(r"^Label (\d+)", lambda m: titles[m[1]], str(error))) from error
        if (self.phantom, self.scan) != (phantom, scan) or shown.fingerprint != fingerprint:
            raise Cancelled

        flags = {chosen[organ]: each.flags for organ, each in result.organs.items()}
        flags |= {chosen[organ]: (_NOT_FOUND,) for organ in result.not_found}
        warped = copy.add_warped(layers, flags, f"{phantom.GetName()} on {scan.GetName()}", scan)
        warped.SetAttribute(_SUMMARY, "\n".join(result.summary()))
        transform = add_transform(result.spline, f"{phantom.GetName()} to {scan.GetName()}")
        for role, node in (_WARPED, warped), (_TRANSFORM, transform):
            share_transform(node, scan)
            file_beside(node, scan)
            self._parameters.set_reference(role, node)
        return result


def _warp_layers(
    copy: PhantomCopy, scan: Volume, segments: Mapping[str, str], *, device: str, on_progress: OnProgress
) -> tuple["deepaction.Warping", list[Volume]]:
    """The engine's result, and each layer of the phantom on the scan's grid. It runs in the background."""
    labels = {organ: copy.value_of(each) for organ, each in segments.items()}
    merged = copy.merged([*segments.values()])
    result = deepaction.warp(merged, scan, labels, device=device, on_progress=on_progress)
    return result, [result.labels if layer is merged else result.spline.resample(layer, scan) for layer in copy.layers]


def _words(name: str) -> frozenset[str]:
    """The same for "Left kidney", "kidney_left", "kidney, L" and "Left kidney (partial)"."""
    words = re.findall(r"[^\W_]+", name.lower().replace(PARTIAL, "").replace(CHECK_THIS, ""))
    return frozenset({"l": "left", "r": "right"}.get(word, word) for word in words)
