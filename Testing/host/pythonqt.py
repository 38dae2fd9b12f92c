"""PyQt5 behind the rules of Slicer's PythonQt: properties are attributes, and unknown names are errors."""

import ctypes
import inspect
import sys
import types
import weakref

import numpy as np
from PyQt5 import QtCore, QtGui, QtWidgets, sip

from host.widgets import QUiLoader

problems = []  # what Slicer would only print; the tests fail on it
_wrappers = weakref.WeakValueDictionary()
_classes = {}
_PROPERTY_TYPES = {"bool": bool, "int": int, "double": float, "QString": str}


def native(value):
    """The PyQt value behind one that product code holds."""
    if isinstance(value, Wrapper):
        if sip.isdeleted(value._native):
            raise ValueError(f"Trying to use a destroyed {type(value).__name__} object")
        return value._native
    return value.item() if isinstance(value, np.generic) else value


def wrap(value):
    """A PyQt value as PythonQt would hand it out."""
    if isinstance(value, list | tuple):
        return tuple(wrap(item) for item in value)
    if not isinstance(value, sip.simplewrapper) or hasattr(value, "__int__"):
        return value
    if id(value) not in _wrappers:
        wrapper = object.__new__(wrap_class(type(value)))
        wrapper._adopt(value)
        return wrapper
    return _wrappers[id(value)]


def pending_timers():
    """The single-shot timers that product code has started and that have not fired yet."""
    timers = (each._native for each in _wrappers.values() if isinstance(each._native, QtCore.QTimer))
    return [timer for timer in timers if not sip.isdeleted(timer) and timer.isSingleShot() and timer.isActive()]


def idle(milliseconds):
    """Run the event loop as Slicer does: without letting go of Python's lock, which PyQt would."""
    loop = QtCore.QEventLoop()
    QtCore.QTimer.singleShot(milliseconds, loop.quit)
    run = ctypes.PyDLL(QtCore.__file__)._ZN10QEventLoop4execE6QFlagsINS_17ProcessEventsFlagEE  # QEventLoop::exec
    run(ctypes.c_void_p(sip.unwrapinstance(loop)), 0)


def wrap_class(qt_class):
    if qt_class not in _classes:
        _classes[qt_class] = _Statics(qt_class.__name__, (Wrapper,), {"_class": qt_class})
    return _classes[qt_class]


class _Statics(type):
    def __getattr__(cls, name):
        value = getattr(cls._class, name)
        if isinstance(value, type):  # an enum, whose values PythonQt also has under its name
            return cls
        return _method(value) if callable(value) else value


def _method(function):
    return lambda *arguments: wrap(function(*map(native, arguments)))


class Wrapper(metaclass=_Statics):
    _class = object

    def __init__(self, *arguments, **keywords):
        if keywords:
            raise ValueError(f"{type(self).__name__} takes no keywords")
        self._adopt(self._class(*map(native, arguments)))

    def _adopt(self, value):
        self.__dict__["_native"] = value
        _wrappers[id(value)] = self

    def _property(self, name):
        if isinstance(target := native(self), QtCore.QObject):
            index = target.metaObject().indexOfProperty(name)
            index = 0 if name == "name" and index < 0 else index  # an old word for objectName
            return target.metaObject().property(index) if index >= 0 else None

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        target = native(self)
        if found := self._property(name):
            by_getter = getattr(target, found.name(), None)  # PyQt cannot read enums through the meta-object
            return wrap(by_getter() if inspect.isbuiltin(by_getter) else target.property(found.name()))
        value = getattr(target, name)
        if isinstance(value, QtCore.pyqtBoundSignal):
            emit = _method(value.emit)  # calling a signal emits it
            emit.connect = lambda slot: self._connect(value, slot, None)
            return emit
        if not callable(value):
            return value
        if name.startswith("set") and (found := self._property(name[3].lower() + name[4:])):
            convert = _PROPERTY_TYPES.get(found.typeName(), native)
            return lambda *given: value(*map(convert if len(given) == 1 else native, given))
        return _method(value)

    def __setattr__(self, name, value):
        if found := self._property(name):
            value = _PROPERTY_TYPES.get(found.typeName(), native)(value)
            if not found.write(native(self), int(value) if found.isEnumType() else value):
                raise AttributeError(f"The property {name} cannot be set to {value!r}")
        elif type(self) in _classes.values():
            raise AttributeError(f"'{name}' does not exist on {type(self).__name__}")
        else:
            self.__dict__[name] = value

    def connect(self, signature, slot):
        target = native(self)
        name, _, parameters = signature.rstrip(")").partition("(")
        if signature in getattr(target, "_signals", {}):  # a stand-in's signal with a C++ type in it
            signal = getattr(target, target._signals[signature])
        elif target.metaObject().indexOfSignal(QtCore.QMetaObject.normalizedSignature(signature).data().decode()) >= 0:
            signal = getattr(target, name)
        else:
            problems.append(f"{type(self).__name__} has no signal {signature}")
            return False
        return self._connect(signal, slot, len(parameters.split(",")) if parameters else 0)

    @staticmethod
    def _connect(signal, slot, given):
        parameters = inspect.signature(slot).parameters.values()
        takes = None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(parameters)

        def call(*arguments):
            try:
                slot(*wrap(arguments[:given][:takes]))
            except Exception:
                sys.excepthook(*sys.exc_info())

        signal.connect(call)
        return True


class QFileDialog(QtWidgets.QFileDialog):
    @staticmethod
    def getOpenFileName(*arguments):
        """PythonQt returns the path alone."""
        return QtWidgets.QFileDialog.getOpenFileName(*arguments)[0]

    @staticmethod
    def getSaveFileName(*arguments):
        return QtWidgets.QFileDialog.getSaveFileName(*arguments)[0]


def module(name, *sources, **members):
    """A module that serves the Qt classes of `sources`, and `members`, wrapped."""

    def look_up(attribute):
        for source in (types.SimpleNamespace(**members), *sources):
            found = getattr(source, attribute, None)
            if isinstance(found, type) and issubclass(found, sip.simplewrapper):
                return wrap_class(found)
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

    made = types.ModuleType(name)
    made.__getattr__ = look_up
    return made


qt = module("qt", QtCore, QtGui, QtWidgets, QFileDialog=QFileDialog, QUiLoader=QUiLoader)
qt.Signal = QtCore.pyqtSignal
_serve = qt.__getattr__
qt.__getattr__ = lambda name: _serve("" if name == "QThread" else name)  # Slicer's qt has no QThread
