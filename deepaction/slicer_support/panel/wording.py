"""How actions and endings are named and coloured, in the panel and the views alike."""

from deepaction.episode import CORRECTION, PLACEMENT, Q_MIN, T_MAX, Step
from deepaction.slicer_support.stepping_logic import RESUMED, STOPPED

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    "translation": (86, 180, 233),
    "scaling": (230, 159, 0),
    "rotation": (204, 121, 167),
    "non_rigid": (0, 158, 115),
    "expected_error": (213, 94, 0),
    "mean_move": (0, 114, 178),
}

_END_REASONS = {
    T_MAX: "t_max is reached",
    STOPPED: "you stopped it",
}


def ending(steps: list[Step], reason: str | None, spent: str) -> str:
    """`spent` says what it means that the agent saw nothing more to gain."""
    if reason == RESUMED:
        return "Taken up from the result. The steps that led to it are not kept."
    reasons = {Q_MIN: spent, **_END_REASONS}
    count = sum(step.action not in (PLACEMENT, CORRECTION) for step in steps)
    return f"Ended after {count} action{'s' * (count != 1)}: {reasons[reason]}." if reason else ""


def action_title(action: str) -> str:
    return action.replace("non_", "non-").replace("_", " ").capitalize()


def action_colour(action: str) -> tuple[int, int, int]:
    return _COLOURS.get(action, (150, 150, 150))
