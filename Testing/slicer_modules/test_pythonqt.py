"""The host's `qt` against what real PythonQt was measured to do."""

import gc
from pathlib import Path

SPECIFICATION = Path(__file__).with_name("pythonqt_behaviour.tsv")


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


def test_every_measured_snippet_gives_the_same_in_the_host(started_application, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [line.split("\t") for line in SPECIFICATION.read_text().splitlines() if not line.startswith("#")][1:]
    with started_application.watching_for_problems():
        found = {snippet: outcome(snippet) for snippet, _ in rows}
    assert len(rows) > 50
    assert found == {snippet: result if result[0] == "!" else eval(result) for snippet, result in rows}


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
