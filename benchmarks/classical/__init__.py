"""Exports of scikit-learn, XGBoost and LightGBM, beside ONNX Runtime."""
