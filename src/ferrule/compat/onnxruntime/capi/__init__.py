"""ONNX Runtime's inner modules, from which clients import its classes and exceptions."""

from ferrule.compat.onnxruntime.capi import _pybind_state

onnxruntime_pybind11_state = onnxruntime_inference_collection = _pybind_state
