"""The mesh agent on a user's scan, where the locator must first find the organ."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from deepaction.agent.block import ScanBlocks
from deepaction.agent.episode import State
from deepaction.agent.locator import AXES, Sighting
from deepaction.agent.mesh_agent import MeshAgent
from deepaction.agent.model import Model
from deepaction.errors import InputError, OrganNotFound
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume

# From the training scans and crops of them: a right header never scores above 0.02, and half a liver seldom below 0.9.
_FLIPPED_ABOVE, _PRESENT_ABOVE = 0.15, 0.8
_USUAL_DOUBT, _FAR_SURER = 2.2, 0.75


def not_found(organs: Sequence[str]) -> OrganNotFound:
    return OrganNotFound(f"No {' or '.join(organs).replace('_', ' ')} found in the scan.")


class ScanAgent(MeshAgent):
    def __init__(self, model: Model, organ: str, scan: Volume, modality: str | None = None) -> None:
        """`modality` is the user's word on what the scan is, and overrules its header and the locator."""
        stated = (modality or scan.modality or "CT").upper()
        if stated != "CT":
            raise InputError(f"The scan's modality is {stated}, and this model can segment CT only.")
        self._vouched_for = modality is not None
        self.scan, self._blocks = scan, ScanBlocks(scan, model.spec.window, model.templates.device)
        super().__init__(model, organ, self._blocks)

    @cached_property
    def sighting(self) -> Sighting:
        return self._find(self.scan)

    def locate(self) -> np.ndarray:
        """The 4 x 4 placement of the template on the organ. Raises if the scan is not one to segment."""
        seen = self.sighting
        if seen.modality["CT"] < 0.5 and not self._vouched_for:
            raise InputError(
                "The scan does not look like a CT in Hounsfield units, which is all this model can segment."
            )
        if not self._vouched_for and (swapped := self._swapped_sides()):
            raise InputError(f"The scan's header seems to swap {', and '.join(swapped)}: correct its orientation.")
        if seen.present < _PRESENT_ABOVE:
            raise not_found([self.organ])
        return affine(offset=seen.centre)

    def _swapped_sides(self) -> list[str]:
        seen = self.sighting
        swapped = [sides for sides, chance in seen.flipped.items() if chance > _FLIPPED_ABOVE]
        if not swapped and seen.doubt > _USUAL_DOUBT:
            # The body is too symmetric for the locator to tell left from right, but it is surer the right way round.
            mirrored = replace(self.scan, ijk_to_ras=affine(np.diag([-1, 1, 1])) @ self.scan.ijk_to_ras)
            other = self._find(mirrored)
            if other.present > _PRESENT_ABOVE and other.doubt < seen.doubt - _FAR_SURER:
                return [AXES[0]]
        return swapped

    def _find(self, scan: Volume) -> Sighting:
        return self.model.locator.find(scan, self.model.spec.located.index(self.organ))

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return super().correct(state, position, vertex, beta)

    def start(self, placement: np.ndarray | None) -> State:
        self._blocks.forget()
        return super().start(self.locate() if placement is None else placement)
