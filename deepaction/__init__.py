"""DeepAction: a learned agent moves a template onto an organ, one visible action at a time. Research use only."""

from importlib import import_module
from typing import Any

from deepaction.errors import InputError, NoMatch, OrganNotFound

__version__ = "0.2.0"

# Loaded on first use, so that Slicer's start-up and `--help` do not wait for torch.
_HOMES = {
    "Episode": "deepaction.episode",
    "Mesh": "deepaction.geometry.mesh",
    "Registration": "deepaction.registration.register",
    "Segmentation": "deepaction.segmentation.segment",
    "Settings": "deepaction.episode",
    "Volume": "deepaction.geometry.volume",
    "Warping": "deepaction.phantom.warp",
    "correction_episode": "deepaction.segmentation.corrections.episodes",
    "register": "deepaction.registration.register",
    "registration_episode": "deepaction.registration.register",
    "sample_pair": "deepaction.registration.simulation.pair",
    "segment": "deepaction.segmentation.segment",
    "segmentation_episode": "deepaction.segmentation.segment",
    "warp": "deepaction.phantom.warp",
}
__all__ = ["InputError", "NoMatch", "OrganNotFound", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'deepaction' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
