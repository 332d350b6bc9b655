"""`ferrule.quantize` beside the quantizers of ONNX Runtime and of its GenAI builder."""
