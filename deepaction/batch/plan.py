"""What a batch is asked to do."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, get_type_hints

from deepaction import __version__
from deepaction.files.model_file import CT_MODELS, MULTI_MODAL_MODEL, model_path
from deepaction.schema import build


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

    @classmethod
    def outputs_in(cls, settings: dict[str, Any], scans: Path, output: Path) -> "Plan":
        """The organs and the files that a batch with these `settings` wrote. Raises InputError for faulty ones."""
        names = {
            "organs": "--organ",
            "formats": "--format",
            "mesh": "--mesh",
            "report": "--report",
            "picture": "--picture",
        }
        hints = get_type_hints(cls)
        return cls(
            scans,
            output,
            **{
                name: build(hints[name], settings.get(key), f"the batch's settings, {key}")
                for name, key in names.items()
            },
        )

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
