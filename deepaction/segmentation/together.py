"""Runs the episodes of a scan's organs side by side, so that they share the scan's regions and the networks' passes."""

from collections.abc import Sequence

from deepaction.episode import Episode, State
from deepaction.segmentation.mesh_agent import propose_together
from deepaction.segmentation.scan_agent import ScanAgent, share_regions


def run_together(episodes: Sequence[Episode[ScanAgent]]) -> None:
    """As `Episode.run` for each."""
    share_regions([episode.agent for episode in episodes], [episode.state for episode in episodes])
    waiting = {episode: state for episode in episodes if (state := _advanced(episode))}
    while waiting:
        # Those that have reached a finer level wait there for the others.
        first = min(waiting, key=lambda episode: waiting[episode].level)
        batch = [episode for episode, state in waiting.items() if _kind(episode, state) == _kind(first, waiting[first])]
        states = [waiting.pop(episode) for episode in batch]
        proposals = propose_together([episode.agent for episode in batch], states, first.settings.beta)
        for episode, proposal in zip(batch, proposals, strict=True):
            episode.receive(proposal)
            if state := _advanced(episode):
                waiting[episode] = state


def _advanced(episode: Episode[ScanAgent]) -> State | None:
    """Takes a step if one is proposed. Returns the state to look at next, or None at the end."""
    while (state := episode.awaited()) is None and episode.step():
        episode.on_progress(f"Step {episode.t}…")
    return state


def _kind(episode: Episode[ScanAgent], state: State) -> tuple[object, ...]:
    return episode.agent.model, state.level, episode.settings.beta
