"""What a batch is asked to do."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from deepaction import __version__
from deepaction.files.model_file import CT_MODELS, MULTI_MODAL_MODEL, model_path


@dataclass(frozen=True)
class Plan:
    scans: Path  # absolute, as are the other paths, because a worker may start anywhere
    output: Path
    organs: tuple[str, ...]
    formats: tuple[str, ...] = ("seg.nrrd",)  # endings, without the dot
    mesh: str | None = None  # likewise
    report: bool = False
    picture: bool = False
    model: str | None = None
    modality: str | None = None
    episode: dict[str, Any] = field(default_factory=dict)  # those of beta, q_min and t_max that were given
    device: str | None = None

    def settings(self) -> dict[str, Any]:
        """All that must be the same for every scan, on every worker and after every resume. The device may change."""
        if self.model:
            models = {"--model": _checksum(self.model)}
        else:
            names = [CT_MODELS["liver"], *(CT_MODELS[organ] for organ in self.organs), MULTI_MODAL_MODEL]
            models = {f"model {name}": _checksum(name) for name in names}
        options = {"organ": [*self.organs], "format": [*self.formats], "mesh": self.mesh, "report": self.report}
        options |= {"picture": self.picture, "modality": self.modality, **self.episode}
        return {"version": __version__, **{"--" + key.replace("_", "-"): one for key, one in options.items()}, **models}


def _checksum(model: str) -> str | None:
    path = model_path(model)
    return _file_checksum(path, path.stat().st_mtime_ns) if path.is_file() else None


@lru_cache(maxsize=8)
def _file_checksum(path: Path, modified: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]
