"""The host's `qt` against what real PythonQt was measured to do."""

import gc
import threading
import time
from pathlib import Path

import pytest

SPECIFICATION = Path(__file__).with_name("pythonqt_behaviour.tsv")
ROWS = dict(
    line.split("\t") for line in SPECIFICATION.read_text().splitlines() if not line.startswith(("#", "snippet"))
)
OF_THREADS = "thread ticks in 1 s of idle Qt loop", "same, with a sleeping timer"  # counts, and not snippets


def outcome(snippet):
    import qt

    names = {"qt": qt, "gc": gc, "b": qt.QPushButton("x"), "w": qt.QWidget(), "L": [], "c": qt.QComboBox()}
    names["c"].addItem("a", 7)
    names["c"].addItem("b")
    try:
        exec(snippet if "r=" in snippet else f"r={snippet}", names)
    except Exception as error:
        return f"!{type(error).__name__}"
    return int(names["r"]) if type(names["r"]).__name__ == "StandardButtons" else names["r"]


@pytest.mark.parametrize("snippet", [row for row in ROWS if row not in OF_THREADS])
def test_a_measured_snippet_gives_the_same_in_the_host(started_application, snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with started_application.watching_for_problems():
        assert outcome(snippet) == (ROWS[snippet] if ROWS[snippet][0] == "!" else eval(ROWS[snippet]))


def ticks_while_idle():
    from host.pythonqt import idle

    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(1)

    thread = threading.Thread(target=tick)
    idle(100)  # so that no earlier event is left to run Python code
    thread.start()
    idle(1000)
    done.set()
    thread.join()
    return len(ticks)


def test_the_idle_event_loop_starves_threads_unless_a_timer_sleeps(started_application):
    """The counts depend on the machine, so only their order of magnitude is compared."""
    import qt

    starved, with_timer = (int(ROWS[row]) for row in OF_THREADS)
    assert ticks_while_idle() <= 10 * starved
    timer = qt.QTimer()
    timer.connect("timeout()", lambda: time.sleep(0.005))
    timer.start(0)
    ticks = ticks_while_idle()
    timer.stop()
    assert ticks >= with_timer / 10


def test_what_slicer_would_only_print_is_collected(started_application):
    import qt
    import slicer

    button = qt.QPushButton()
    with started_application.watching_for_problems() as problems:
        button.connect("clickd()", print)
        button.connect("clicked()", lambda: 1 / 0)
        button.click()
        slicer.mrmlScene.AddNode(None)
    assert len(problems) == 3
