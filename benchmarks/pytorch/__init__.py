"""A check that what PyTorch's exporters write for transformers runs as it does on ONNX Runtime."""
