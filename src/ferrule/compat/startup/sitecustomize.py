"""Python runs this at start-up in every process that has this folder on its path."""

from ferrule.compat import litert, onnxruntime

litert.install()
onnxruntime.install()
