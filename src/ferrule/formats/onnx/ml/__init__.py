"""Classical machine learning: the domain `ai.onnx.ml`, and counts of n-grams."""

from ferrule.formats.onnx.ml import encoders, linear, ngrams, preprocessing, svm, trees  # noqa: F401
