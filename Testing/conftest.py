import signal
import sysconfig
import venv
from pathlib import Path

import pytest
from data_folder import DATA, OWN_DATA

import deepaction

# A shell's background jobs ignore Ctrl-C, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The training tests are the longest. Run last, they would leave a second worker idle."""
    items.sort(key=lambda item: item.path.parent.name != "training")


class PartialFolder(type(Path())):
    """A data folder that may hold only some of the scans: a test skips when it asks for a missing part."""

    def __truediv__(self, name):
        if not (path := Path(self, name)).exists():
            pytest.skip(f"needs {name} in {self}")
        return path


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, which is not part of the repository."""
    if OWN_DATA:
        assert DATA.is_dir(), f"DEEPACTION_DATA names {DATA}, which is not a folder"
        return PartialFolder(DATA)
    if not DATA.is_dir():
        pytest.skip("needs real scans: set DEEPACTION_DATA to a folder laid out as CONTRIBUTING.md says")
    return DATA


@pytest.fixture(scope="session")
def python_without_torch(tmp_path_factory):
    """The interpreter of an environment that links to every installed package but torch and DeepAction."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "torch" not in package.name and "deepaction" not in package.name:
            (site / package.name).symlink_to(package)
    return folder / "bin" / "python"


@pytest.fixture(scope="session")
def demo():
    """The generated scan and its liver. Tests must not change them."""
    from deepaction.segmentation.demo_scan import demo_scan

    return demo_scan()


@pytest.fixture(scope="session")
def whole_pair():
    """The generated MRI and sweep. Tests must not change them."""
    return deepaction.sample_pair()


@pytest.fixture(scope="session")
def pair(whole_pair):
    return whole_pair


@pytest.fixture(scope="session")
def flair():
    """Another sequence of the same patient."""
    return deepaction.sample_pair(sequence="flair").mri


@pytest.fixture(scope="session")
def pair_agent(pair):
    return deepaction.registration_episode(pair.mri, pair.ultrasound, pair.mri_points, device="cpu").agent


@pytest.fixture(scope="session")
def registration(pair_agent):
    """What `deepaction.register` makes of the pair."""
    episode = deepaction.Episode(pair_agent)
    episode.run()
    return deepaction.Registration.from_episode(episode)


@pytest.fixture(scope="session")
def two_mri_registration(pair, flair):
    return deepaction.register([pair.mri, flair], pair.ultrasound, pair.mri_points, device="cpu")


@pytest.fixture
def reused_match(pair_agent, monkeypatch):
    """Skips matching the pair's images again, which is most of the time that `register` takes."""
    monkeypatch.setattr("deepaction.registration.register.trusted_match", lambda *model_and_images: pair_agent.match)
