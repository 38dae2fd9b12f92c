"""The nodes that the user has chosen. They are only read, except that a .tag file's list follows the side."""

import numpy as np

from deepaction.errors import InputError
from deepaction.files.landmarks import Landmarks
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.parameters import Parameters
from DeepActionRegLib.estimate import Estimate, Side
from DeepActionRegLib.image_pair import ImagePair, Signature
from DeepActionRegLib.landmark_nodes import holds_other_column, landmarks_in, reference_points, swap_columns
from DeepActionRegLib.result_nodes import ResultNodes

VOLUME, POINT_LIST = "vtkMRMLScalarVolumeNode", "vtkMRMLMarkupsFiducialNode"
SECOND_MRI = "SecondMRI"
ROLES = {"MRI": VOLUME, SECOND_MRI: VOLUME, "Ultrasound": VOLUME, "Landmarks": POINT_LIST, "Reference": POINT_LIST}


def on_ultrasound(role: str, side: Side) -> bool:
    """Whether a point list belongs on the sweep. The reference lies in the image that the landmarks do not."""
    return (side == "ultrasound") != (role == "Reference")


class Inputs:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters

    def __getitem__(self, role: str) -> Node | None:
        return self._parameters.reference(role)

    def choose(self, role: str, node: Node | None) -> None:
        """`role` is one of ROLES. "Reference" is the landmarks' true places, to measure errors."""
        if role not in ROLES:
            raise InputError(f"Unknown input {role!r}: choose from {', '.join(ROLES)}.")
        if node is not None and node.GetClassName() != ROLES[role]:
            wanted = "a grey-value volume" if ROLES[role] == VOLUME else "a point list"
            raise InputError(f"{node.GetName()} is a {node.GetNodeTagName()} node. Choose {wanted}.")
        if node is not None and node in ResultNodes(self._parameters).all:
            raise InputError(f"{node.GetName()} is a result, which the next correction replaces. Choose the original.")
        if node is not None and holds_other_column(node, on_ultrasound=on_ultrasound(role, self.side)):
            raise InputError(f"{node.GetName()} holds a .tag file's points in the other image. Load the file again.")
        self._parameters.set_reference(role, node)

    @property
    def nodes(self) -> list[Node]:
        return [self[role] for role in ROLES if self[role] is not None]

    @property
    def side(self) -> Side:
        """The image that the landmarks were placed on. They are carried to the other."""
        return self._parameters.get("LandmarksOn", "mri")

    @side.setter
    def side(self, side: Side) -> None:
        if side not in ("mri", "ultrasound"):
            raise InputError(f'The side must be "mri" or "ultrasound", got {side!r}.')
        lists = [(self[role], on_ultrasound(role, side)) for role in ("Landmarks", "Reference")]
        swap_columns([node for node, wanted in lists if holds_other_column(node, on_ultrasound=wanted)])
        self._parameters.set("LandmarksOn", side)

    @property
    def pair(self) -> ImagePair:
        return ImagePair.shown_by(self["MRI"], self["Ultrasound"], self[SECOND_MRI])

    @property
    def signature(self) -> Signature | None:
        try:
            return self.pair.signature
        except InputError:  # reported when the images are used
            return None

    def given(self) -> Landmarks:
        return landmarks_in(self["Landmarks"], self.pair.frame)

    @property
    def landmark_state(self) -> tuple[Side, tuple[str, ...], bytes]:
        """Changes whenever the landmarks do."""
        try:
            given = self.given()
        except InputError:
            return self.side, (), b""
        return self.side, tuple(given.labels), (given.points.round(2) + 0).tobytes()

    def errors_mm(self, estimate: Estimate, frame: Node | None) -> np.ndarray | None:
        """(2, N): each landmark's distance from its reference point, before and after. NaN where it has none."""
        if self["Reference"] is None or not estimate.labels:
            return None
        truth = reference_points(estimate.labels, landmarks_in(self["Reference"], frame))
        return np.linalg.norm(np.stack([estimate.given, estimate.points]) - truth, axis=-1)
