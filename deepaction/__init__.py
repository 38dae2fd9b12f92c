"""DeepAction: a learned agent moves a template onto an organ, one visible action at a time. Research use only."""

from importlib import import_module
from typing import Any

from deepaction.errors import InputError, NoMatch, OrganNotFound

__version__ = "0.2.0"

# Loaded on first use, so that Slicer's start-up and `--help` do not wait for torch.
_HOMES = {
    "Episode": "deepaction.agent.episode",
    "Mesh": "deepaction.geometry.mesh",
    "Registration": "deepaction.tasks.register",
    "Segmentation": "deepaction.tasks.segment",
    "Settings": "deepaction.agent.episode",
    "Volume": "deepaction.geometry.volume",
    "Warping": "deepaction.tasks.warp",
    "register": "deepaction.tasks.register",
    "registration_episode": "deepaction.tasks.register",
    "sample_pair": "deepaction.simulation.sample",
    "segment": "deepaction.tasks.segment",
    "segmentation_episode": "deepaction.tasks.segment",
    "warp": "deepaction.tasks.warp",
}
__all__ = ["InputError", "NoMatch", "OrganNotFound", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'deepaction' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
