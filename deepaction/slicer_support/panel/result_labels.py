"""What a panel says below its main button."""

from deepaction.slicer_support.panel import controls


class ResultLabels:
    def __init__(self) -> None:
        self.headline = controls.emphasise(controls.label("Result"), 1.1)
        self._details, self._remark = controls.label("Details"), controls.emphasise(controls.label("Remark"))
        self.widget = controls.form(self.headline, self._details, self._remark)

    def show(self, headline: str = "", details: str = "", remark: str = "") -> None:
        """`remark` is a warning, such as that the result is out of date."""
        for label, text in (self.headline, headline), (self._details, details), (self._remark, remark):
            label.text, label.visible = text, bool(text)
