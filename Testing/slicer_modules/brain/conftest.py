import host
import pytest

import deepaction


def contents(value):
    """A hashable stand-in for an argument of the engine."""
    if isinstance(value, deepaction.Volume):
        return value.array.tobytes(), value.ijk_to_ras.round(6).tobytes()
    return tuple(map(contents, value)) if isinstance(value, list) else str(value)


def memoised(function):
    """The real function, which computes each result or refusal only once in all the tests."""
    outcomes = {}

    def call(*arguments, **options):
        key = *map(contents, arguments), *(contents(value) for name, value in options.items() if name != "on_progress")
        if key not in outcomes:
            try:
                outcomes[key] = function(*arguments, **options)
            except (deepaction.InputError, deepaction.NoMatch) as refusal:
                outcomes[key] = refusal
        if isinstance(outcomes[key], Exception):
            raise outcomes[key]
        return outcomes[key]

    return call


@pytest.fixture(scope="session")
def engine_result(pair):
    return deepaction.register(pair.mri, pair.ultrasound, pair.mri_points)


@pytest.fixture(scope="session")
def memoised_engine():
    return {name: memoised(getattr(deepaction, name)) for name in ("registration_episode", "warp")}


@pytest.fixture
def logic(application, memoised_engine, monkeypatch):
    for name, function in memoised_engine.items():
        monkeypatch.setattr(deepaction, name, function)
    return host.start_with("DeepActionReg").modules["DeepActionReg"].DeepActionRegLogic()


@pytest.fixture
def nodes(logic, pair):
    """The pair in the scene, chosen as the inputs."""
    from slicer_modules.brain.brain_scenes import add_pair

    nodes = add_pair(pair)
    for role, node in nodes.items():
        logic.inputs.choose(role, node)
    return nodes


@pytest.fixture
def module(application, logic):
    widget = application.open_module("DeepActionReg")
    yield widget
    application.close_module(widget)
