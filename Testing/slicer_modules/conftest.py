from dataclasses import replace

import host
import numpy as np
import pytest


@pytest.fixture(scope="session")
def started_application():
    if reason := host.why_unavailable():
        pytest.skip(reason)
    return host.start_with("DeepActionSeg")


@pytest.fixture
def application(started_application):
    """An empty scene. The test fails on anything that Slicer would put in its error log."""
    import slicer

    with started_application.watching_for_problems() as problems:
        slicer.mrmlScene.Clear()  # closing a reopened scene can leave an unresolved subject hierarchy in the next
        yield started_application
        started_application.close_effect()
        slicer.mrmlScene.Clear()
    assert not problems, "\n".join(problems[:5])


@pytest.fixture(scope="session")
def demo(demo):
    """The generated scan alone."""
    return demo[0]


@pytest.fixture(scope="session")
def engine_result(demo):
    """What `deepaction.segment` makes of the demo scan."""
    import deepaction

    return deepaction.segment(demo, ["liver"]).organs["liver"]


@pytest.fixture(scope="session")
def pair(whole_pair):
    """With the MRI cut to three unequal sides around the landmarks, which is quicker."""
    mri, half = whole_pair.mri, np.array((40, 44, 48))
    middle = (mri.ras_to_ijk[:3] @ [*whole_pair.mri_points.mean(0), 1]).astype(int)
    return replace(whole_pair, mri=mri.crop(np.maximum(middle - half, 0), np.minimum(middle + half, mri.size)))


@pytest.fixture
def volume(application, demo):
    from slicer_modules.scenes import add_volume

    return add_volume(demo)


@pytest.fixture
def logic(application):
    return application.modules["DeepActionSeg"].DeepActionSegLogic()


@pytest.fixture
def module(application, volume):
    """The module's widget, open on the demo scan."""
    widget = application.open_module("DeepActionSeg")
    yield widget
    application.close_module(widget)


@pytest.fixture
def user(application, module):
    from host.user import User

    user = User(application)
    with user.answering(None) as unexpected:
        yield user
    assert not unexpected
