"""The paper's configuration against ours, each with and without DDPG and the value network, on the first fold."""

from dataclasses import replace

from experiments.agents import agent_dice, ours, the_papers
from experiments.report import dice_report
from experiments.unet import unet_dice


def ablations(laboratory):
    scores, minutes = {}, {}
    for name, recipe in ("Ours", ours()), ("The paper's", the_papers()):
        whole = laboratory.train(recipe, laboratory.folds[0])
        scores[name], minutes[name] = agent_dice(whole), whole.minutes
        # The same actor as DAGGER left it.
        levels = tuple(replace(level, value=replace(level.value, actor_every=0)) for level in recipe.levels)
        plain = laboratory.train(replace(recipe, levels=levels), laboratory.folds[0])
        scores[f"{name}, no DDPG"] = agent_dice(plain)
        scores[f"{name}, no DDPG or value network"] = agent_dice(plain, _non_rigid_only)
    scores["3D U-Net"] = unet_dice(laboratory, laboratory.train(ours(), laboratory.folds[0]))
    minutes["3D U-Net"] = minutes["Ours"]
    return dice_report(scores, minutes, laboratory.output / "ablations.png")


def _non_rigid_only(episode):
    """With no Q to choose an action, to change level or to stop by, it takes t_max steps."""
    episode.settings = replace(episode.settings, q_min=-float("inf"))
    while episode.t < episode.settings.t_max:
        episode.step("non_rigid")
    return episode.state
