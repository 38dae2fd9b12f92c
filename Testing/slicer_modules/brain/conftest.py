import host
import pytest

import deepaction


def contents(value):
    """A hashable stand-in for an argument of the engine."""
    if isinstance(value, deepaction.Volume):
        return value.array.tobytes(), value.ijk_to_ras.round(6).tobytes()
    if isinstance(value, deepaction.Registration):
        return contents(value.mri), value.steps[-1].state.points.tobytes(), value.points.tobytes()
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
def memoised_engine(started_application):
    """Matching a pair, warping its MRI and warping a phantom take seconds, and most tests repeat the same."""
    host.start_with("DeepActionReg")
    from DeepActionRegLib.engine_calls import Warped

    slow = (deepaction, "registration_episode"), (deepaction, "warp"), (Warped, "of")
    return [(owner, name, memoised(getattr(owner, name))) for owner, name in slow]


@pytest.fixture
def logic(application, memoised_engine, monkeypatch):
    for owner, name, function in memoised_engine:
        monkeypatch.setattr(owner, name, function)
    return application.modules["DeepActionReg"].DeepActionRegLogic()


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
