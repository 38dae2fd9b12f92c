"""DeepAction in the Segment Editor.

Slicer runs this file at start-up as a module named after its folder, so it has the folder to itself.
"""

from pathlib import Path
from typing import Any

import qt
from SegmentEditorEffects import AbstractScriptedSegmentEditorEffect

_THIS_FILE = Path(__file__)


class SegmentEditorEffect(AbstractScriptedSegmentEditorEffect):
    def __init__(self, scriptedEffect: Any) -> None:
        scriptedEffect.name = scriptedEffect.title = "DeepAction"
        scriptedEffect.perSegment = scriptedEffect.requireSegments = False
        super().__init__(scriptedEffect)
        self._options: Any = None

    def clone(self) -> Any:
        import qSlicerSegmentationsEditorEffectsPythonQt as effects

        clone = effects.qSlicerSegmentEditorScriptedEffect(None)
        clone.setPythonSource(_THIS_FILE.as_posix())
        return clone

    def icon(self) -> Any:
        return qt.QIcon(str(_THIS_FILE.parents[1] / "Resources" / "Icons" / "DeepActionSeg.png"))

    def helpText(self) -> str:
        return (
            "<html>Segment organs such as the liver in CT or MRI with one click<br>. "
            "Each gets a segment of its own and takes no voxels from yours, and masking settings do not apply. "
            "Use the DeepActionSeg module to correct them with clicks. Research use only.<p></html>"
        )

    def activate(self) -> None:
        # Not in setupOptionsFrame, which runs for every effect whenever a Segment Editor is made.
        if self._options is None:
            from DeepActionSegLib.effect_options import EffectOptions

            self._options = EffectOptions(self.scriptedEffect)
            self.scriptedEffect.addOptionsWidget(self._options.widget)
        self._options.enter()

    def deactivate(self) -> None:
        if self._options is not None:
            self._options.leave()

    def createCursor(self, _view: Any) -> Any:
        return qt.QCursor(qt.Qt.ArrowCursor)  # clicks in the views do nothing here
