"""ONNX Runtime's exceptions, which it keeps in `onnxruntime.capi.onnxruntime_pybind11_state`."""

from ferrule.errors import FerruleError


class Fail(FerruleError):
    """A model that cannot be loaded, or a node that cannot run."""


class InvalidArgument(FerruleError):
    """An input or output with the wrong name, type or shape."""


class NoSuchFile(FerruleError):
    """A path that cannot be read."""


class InvalidProtobuf(FerruleError):
    """A file that is not ONNX."""


class ModelLoadCanceled(FerruleError):
    """The session's options ask not to load."""


# Ferrule does not divide its failures as ONNX Runtime does, so any of these catches them all.
InvalidGraph = NotImplemented = RuntimeException = EPFail = EngineError = Fail
DeviceReset = ModelLoaded = ModelRequiresCompilation = NoModel = NotFound = Fail
