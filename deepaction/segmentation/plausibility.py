"""Whether what an agent has drawn can be its organ at all."""

import numpy as np

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume
from deepaction.organs import ORGANS
from deepaction.segmentation.measurements import mean_intensity, volume_ml
from deepaction.segmentation.scan_agent import ScanAgent

_MIN_IN_VIEW = 0.01  # of the mesh's volume
_AIR_BELOW_HU, _CLIPPED_HU = -200.0, 12.0


def is_plausible(agent: ScanAgent, mesh: Mesh, mask: Volume) -> bool:
    """False if the agent has followed the organ out of the scan altogether, or has drawn a lung without air."""
    if volume_ml(mask) < _MIN_IN_VIEW * mesh.volume_ml:
        return False
    if agent.detected.modality != "CT" or agent.organ not in ORGANS or not ORGANS[agent.organ].holds_air:
        return True
    # In the detector's window fat is nearly as dark as lung. In a scan that was not clipped, it is not.
    darkest = float(np.nanmin(agent.scan.array[::4, ::4, ::4]))
    return not mean_intensity(mask, agent.scan) > max(_AIR_BELOW_HU, darkest + _CLIPPED_HU)
