"""The icons of the extension, its modules and their buttons."""

from contextlib import contextmanager

from PyQt5 import QtCore, QtGui

from host import REPOSITORY

BLUE = QtGui.QColor(50, 130, 215)


def icon_folder(module):
    return REPOSITORY / module / "Resources" / "Icons"


def draw_liver_icon():
    """A liver, and the dashed template that an arrow moves onto it."""
    liver = QtGui.QPainterPath(QtCore.QPointF(30, 86))
    for curve in (28, 56, 52, 50, 74, 56), (92, 60, 112, 55, 122, 60), (118, 74, 100, 85, 84, 91):
        liver.cubicTo(*curve)
    for curve in (70, 97, 60, 114, 42, 120), (30, 122, 31, 104, 30, 86):
        liver.cubicTo(*curve)
    files = icon_folder("DeepActionSeg") / "DeepActionSeg.png", REPOSITORY / "Resources" / "DeepAction.png"
    with painting(*files) as painter:
        painter.strokePath(liver.translated(-24, -44), QtGui.QPen(BLUE, 4, QtCore.Qt.DotLine, QtCore.Qt.RoundCap))
        draw_shape(painter, liver, (221, 130, 101), (140, 62, 45))
        draw_arrow(painter, 36, 30, degrees=-28)


def draw_brain_icon():
    """A brain, the fan of a sweep on it, and an arrow for the shift."""
    brain = QtGui.QPainterPath()
    lobes = (24, 74, 19), (38, 52, 20), (64, 44, 21), (90, 52, 20), (105, 76, 19), (88, 96, 20)
    for x, y, *radii in *((x, y, radius, radius) for x, y, radius in lobes), (60, 80, 40, 29):
        part = QtGui.QPainterPath()
        part.addEllipse(QtCore.QPointF(x, y), *radii)
        brain = brain.united(part)
    fan = QtGui.QPainterPath(QtCore.QPointF(64, 4))
    fan.arcTo(QtCore.QRectF(64 - 98, 4 - 98, 196, 196), -116, 52)
    fan.closeSubpath()
    with painting(icon_folder("DeepActionReg") / "DeepActionReg.png") as painter:
        draw_shape(painter, brain, (232, 190, 195), (140, 85, 95))
        draw_shape(painter, fan, (255, 185, 60, 225), (175, 105, 10))
        draw_arrow(painter, 64, 36)


def draw_button_icons():
    """The three tools in the colours of their marks, and the ring that marks the least certain spot."""
    bars = QtCore.QLine(34, 64, 94, 64), QtCore.QLine(64, 34, 64, 94)
    for name, colour, sign in ("Include", (40, 175, 70), bars), ("Exclude", (225, 45, 45), bars[:1]):
        with painting(icon_folder("DeepActionSeg") / f"DeepAction{name}.png") as painter:
            painter.fillPath(circle(64, 64, 58), QtGui.QColor(*colour))
            painter.setPen(QtGui.QPen(QtCore.Qt.white, 18, cap=QtCore.Qt.RoundCap))
            painter.drawLines(*sign)
    with painting(icon_folder("DeepActionSeg") / "DeepActionBoundary.png") as painter:
        painter.strokePath(circle(150, 150, 122), QtGui.QPen(QtGui.QColor(221, 130, 101), 18))
        painter.fillPath(circle(64, 64, 36), QtGui.QColor(60, 60, 60))
        painter.fillPath(circle(64, 64, 26), QtCore.Qt.white)
    with painting(icon_folder("DeepActionSeg") / "DeepActionSpot.png") as painter:
        painter.strokePath(circle(64, 64, 48), QtGui.QPen(QtGui.QColor(225, 60, 225), 16))
        draw_shape(painter, circle(64, 64, 14), (240, 60, 40), (140, 30, 20))


def circle(x, y, radius):
    path = QtGui.QPainterPath()
    path.addEllipse(QtCore.QPointF(x, y), radius, radius)
    return path


@contextmanager
def painting(*files):
    icon = QtGui.QImage(128, 128, QtGui.QImage.Format_ARGB32)
    icon.fill(0)
    with QtGui.QPainter(icon) as painter:
        painter.setRenderHint(painter.Antialiasing)
        yield painter
    for file in files:
        icon.save(str(file))


def draw_shape(painter, path, inside, edge):
    painter.fillPath(path, QtGui.QColor(*inside))
    painter.strokePath(path, QtGui.QPen(QtGui.QColor(*edge), 4, join=QtCore.Qt.RoundJoin))


def draw_arrow(painter, x, y, degrees=0):
    """From this point downwards, unless it is turned."""
    corners = (-6, 0), (6, 0), (6, 34), (16, 34), (0, 58), (-16, 34), (-6, 34)
    painter.translate(x, y)
    painter.rotate(degrees)
    painter.setPen(QtGui.QPen(QtCore.Qt.white, 2.5))
    painter.setBrush(BLUE)
    painter.drawPolygon(*(QtCore.QPoint(*corner) for corner in corners))
