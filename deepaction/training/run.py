"""A training run: seeded stages with progress, a validation curve, and checkpoints to resume from."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepaction.backend.network import Network
from deepaction.errors import InputError
from deepaction.files.output import whole_file
from deepaction.segmentation.observation import PROMPT_FEATURES
from deepaction.training import processes
from deepaction.training.progress import Progress, log, write_curve

# Given a random generator, and the share of the stage done before each of the coming steps: yields each step's loss.
Losses = Callable[[np.random.Generator, Sequence[float]], Iterator[Tensor]]

_STEPS_PER_CHECKPOINT, _MAX_CHECKPOINTS = 500, 10


class Run:
    """Checkpoints are named by all that they depend on, so a changed recipe redoes just the stages it affects."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder, seed
        self.curve: list[dict[str, Any]] = []

    def rng(self, name: str, part: int = 0) -> np.random.Generator:
        """Also seeds torch. No stage's random numbers depend on what ran before it."""
        rng = np.random.default_rng([self.seed, part, *name.encode()])
        torch.manual_seed(int(rng.integers(2**62)))
        return rng

    def cached(self, name: str, depends_on: object, compute: Callable[[np.random.Generator], Any]) -> Any:
        """Tensors and plain data that are computed once."""
        path = self._path(name, depends_on)
        if not path.exists():
            _save(compute(self.rng(name)), path)
        return torch.load(path, weights_only=True)

    def stage(
        self,
        name: str,
        depends_on: object,
        network: Network,
        optimisers: Sequence[torch.optim.Optimizer],
        steps: int,
        losses: Losses,
        validate: Callable[[], dict[str, float]],
    ) -> None:
        """Train `network`. Each part between checkpoints starts afresh, so resuming changes nothing in the result."""
        shared = processes.count() > 1  # more processes make a larger batch, and so another result
        path, curve = self._path(name, [depends_on, processes.count()] if shared else depends_on), []
        stateful: list[Any] = [network, *optimisers]
        rates = [group["lr"] for group in _groups(optimisers)]
        if path.exists():
            states, curve = torch.load(path, map_location="cpu", weights_only=True)
            for holder, state in zip(stateful, states, strict=True):
                holder.load_state_dict(state)
            log.info("%s: resumed at step %d of %d", name, curve[-1]["step"], steps)

        parts = min(-(-steps // _STEPS_PER_CHECKPOINT), _MAX_CHECKPOINTS)
        progress = Progress(name, steps, curve[-1]["step"] if curve else 0)
        for start, stop in list(pairwise(np.linspace(0, steps, parts + 1).astype(int).tolist()))[len(curve) :]:
            began, total, shares = time.monotonic(), 0.0, [step / steps for step in range(start, stop)]
            for done, loss in zip(
                progress.over(shares), losses(self.rng(name, start + steps * processes.rank()), shares), strict=True
            ):
                for group, rate in zip(_groups(optimisers), rates, strict=True):
                    group["lr"] = rate * min(1, (done + 1 / steps) / 0.02, (1 - done) / 0.8)  # warm up, hold, decay
                total += _descend(loss, network, optimisers, name)
            seconds, scores = time.monotonic() - began, {"loss": total / len(shares), **validate()}
            scores = {key: round(float(value), 4) for key, value in scores.items()}
            curve.append({"stage": name, "step": stop, "seconds": round(seconds, 1), **scores})
            if processes.rank():
                continue
            _save(([holder.state_dict() for holder in stateful], curve), path)
            progress.report(", ".join(f"{key} {value:.4g}" for key, value in scores.items()))
            write_curve(self.curve + curve, self.folder)
        self.curve += curve

    def _path(self, name: str, depends_on: object) -> Path:
        digest = hashlib.sha256(repr((self.seed, depends_on)).encode()).hexdigest()[:12]
        return self.folder / f"{name.replace(' ', '-')}-{digest}.pt"


def optimisers_for(
    network: Network, rate: float, decay: float = 0.05, faster: Network | None = None
) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers' matrices, and AdamW for the rest. The layer `faster` gets ten times its rate."""
    if not hasattr(torch.optim, "Muon"):
        raise InputError(f"Training needs torch 2.9 or newer, and this is {torch.__version__}.")
    hidden: list[Tensor] = []
    rest: list[Tensor] = []
    fast = [*faster.parameters()] if faster else []
    for name, parameter in network.named_parameters():
        if all(parameter is not one for one in fast):
            (hidden if parameter.ndim == 2 and "head" not in name else rest).append(parameter)
    groups: list[dict[str, Any]] = [{"params": rest}]
    if fast:
        groups.append({"params": fast, "lr": 5 * rate})
    return [
        torch.optim.Muon(hidden, rate, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(groups, rate / 2, betas=(0.9, 0.98), weight_decay=0.01, fused=True),
    ]


def copy_matching_weights(network: Network, earlier: Network) -> None:
    """Copy the weights that have the same name and shape. Weights of prompts, if they are new, start at zero."""
    own, theirs = network.state_dict(), earlier.state_dict()
    for name in own.keys() & theirs.keys():
        weights = theirs[name]
        if (
            name.endswith("trunk.first.weight")
            and abs(gained := own[name].shape[1] - weights.shape[1]) == PROMPT_FEATURES
        ):
            weights = functional.pad(weights, (0, gained))
        if weights.shape == own[name].shape:
            own[name].copy_(weights)


def _groups(optimisers: Sequence[torch.optim.Optimizer]) -> list[dict[str, Any]]:
    return [group for optimiser in optimisers for group in optimiser.param_groups]


def _descend(loss: Tensor, network: Network, optimisers: Sequence[torch.optim.Optimizer], name: str) -> float:
    network.zero_grad()
    loss.backward()
    processes.average_gradients(network.parameters())
    if not nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True).isfinite():
        raise InputError(f"Training of the {name} diverged: lower its learning_rate in the recipe.")
    for optimiser in optimisers:
        optimiser.step()
    return loss.item()


def _save(content: object, path: Path) -> None:
    with whole_file(path) as scratch:
        torch.save(content, scratch)
