import host
import pytest

import deepaction


@pytest.fixture(scope="session")
def engine_result(pair):
    return deepaction.register(pair.mri, pair.ultrasound, pair.mri_points)


@pytest.fixture(scope="session")
def remembering_engine():
    """The real `registration_episode`, which matches each pair of images only once in all the tests."""
    real, episodes = deepaction.registration_episode, {}

    def remembering(mri, sweep, **options):
        images = *(mri if isinstance(mri, list) else [mri]), sweep
        key = *((image.array.tobytes(), image.ijk_to_ras.round(6).tobytes()) for image in images), str(options)
        if key not in episodes:
            episodes[key] = real(mri, sweep, **options)
        return episodes[key]

    return remembering


@pytest.fixture
def logic(application, remembering_engine, monkeypatch):
    monkeypatch.setattr(deepaction, "registration_episode", remembering_engine)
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


@pytest.fixture(scope="session")
def second_mri():
    """The generated patient's FLAIR."""
    return deepaction.sample_pair(sequence="flair").mri
