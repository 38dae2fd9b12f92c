import pytest

import deepaction


@pytest.fixture(scope="session")
def pair():
    """The generated sample pair. Tests must not change it."""
    return deepaction.sample_pair()


@pytest.fixture(scope="session")
def agent(pair):
    return deepaction.registration_episode(pair.mri, pair.ultrasound, pair.mri_points, device="cpu").agent


@pytest.fixture(scope="session")
def flair():
    """The sample patient's other sequence."""
    return deepaction.sample_pair(sequence="flair").mri


@pytest.fixture
def episode(agent):
    return deepaction.Episode(agent)


@pytest.fixture(scope="session")
def result(agent):
    episode = deepaction.Episode(agent)
    episode.run()
    return deepaction.Registration.from_episode(episode)
