"""Seeded models on made-up data, exported as their users would: with the converters' defaults."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnxmltools
import skl2onnx
from lightgbm import LGBMClassifier, LGBMModel, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, linear_model, neighbors, preprocessing, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBModel, XGBRegressor

FEATURES, ROWS = 20, 1000
CATEGORIES = [0, 1]  # the columns that hold small whole numbers
NAMES = np.array(["oak", "ash", "elm", "yew", "fir"])


@dataclass(frozen=True)
class Recipe:
    make: Callable[[], Any]
    classes: int = 0  # 0 for a regressor
    has_names: bool = False  # whether its labels are strings
    has_gaps: bool = False  # whether some features are NaN
    dtype: type = np.float32

    def export(self, samples: int) -> tuple[bytes, np.ndarray]:
        """The model, trained on this many samples, and `ROWS` rows that it has not seen."""
        x, y = self._data(samples + ROWS)
        np.random.seed(0)  # scikit-learn's default source
        with warnings.catch_warnings(action="ignore"):
            model = self.make().fit(x[:samples], y[:samples])
            return _converted(model, x[:1]).SerializeToString(), x[samples:]

    def _data(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = make_classification(
            count, FEATURES, n_informative=10, n_classes=self.classes or 2, random_state=0
        )
        x[:, CATEGORIES] = (x[:, CATEGORIES] * 2).round().clip(-4, 4) + 4
        y = y if self.classes else y + np.sin(x[:, 0]) + x[:, 2] * x[:, 3] / 4
        if self.has_gaps:
            x[:, 2:][np.random.default_rng(0).random((count, FEATURES - 2)) < 0.05] = np.nan
        return x.astype(self.dtype), NAMES[y] if self.has_names else y


def _converted(model: Any, example: np.ndarray) -> Any:
    types = [("X", FloatTensorType([None, FEATURES]))]
    if isinstance(model, XGBModel):
        return onnxmltools.convert_xgboost(model, initial_types=types)
    if isinstance(model, LGBMModel):
        return onnxmltools.convert_lightgbm(model, initial_types=types)
    return skl2onnx.to_onnx(model, example, target_opset={"": 21, "ai.onnx.ml": 3})


def _scaled_logistic() -> Any:
    return make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())


def _mixed_columns() -> Any:
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    categories = preprocessing.OneHotEncoder(handle_unknown="ignore")
    columns = [("categories", categories, CATEGORIES), ("numbers", numbers, slice(2, FEATURES))]
    return make_pipeline(ColumnTransformer(columns), linear_model.LogisticRegression())


def _voting() -> Any:
    voters = {"a": _scaled_logistic(), "b": tree.DecisionTreeClassifier(), "c": GaussianNB()}
    return ensemble.VotingClassifier([*voters.items()], voting="soft", flatten_transform=False)


LIGHTGBM = {"n_jobs": 1, "verbose": -1}
RECIPES = {
    "Linear regression": Recipe(linear_model.LinearRegression),
    "Ridge, float64": Recipe(linear_model.Ridge, dtype=np.float64),
    "Logistic regression": Recipe(linear_model.LogisticRegression, 2),
    "Scaler, logistic regression, 5 names": Recipe(_scaled_logistic, 5, has_names=True),
    "One-hot, imputer, logistic regression": Recipe(_mixed_columns, 2, has_gaps=True),
    "Linear discriminant": Recipe(LinearDiscriminantAnalysis, 3),
    "Linear SVC, calibrated": Recipe(lambda: CalibratedClassifierCV(svm.LinearSVC()), 2),
    "SVC": Recipe(svm.SVC, 2),
    "SVC with probabilities, 5 classes": Recipe(partial(svm.SVC, probability=True), 5),
    "SVR": Recipe(svm.SVR),
    "Decision tree": Recipe(tree.DecisionTreeClassifier, 3),
    "Random forest": Recipe(ensemble.RandomForestClassifier, 3),
    "Random forest regressor": Recipe(ensemble.RandomForestRegressor),
    "Gradient boosting": Recipe(ensemble.GradientBoostingClassifier, 2),
    "Histogram boosting regressor": Recipe(ensemble.HistGradientBoostingRegressor, has_gaps=True),
    "AdaBoost": Recipe(ensemble.AdaBoostClassifier, 2),
    "Bagging": Recipe(ensemble.BaggingClassifier, 3),
    "Voting": Recipe(_voting, 3),
    "Isolation forest of 25 trees": Recipe(partial(ensemble.IsolationForest, n_estimators=25)),
    "Nearest neighbours": Recipe(neighbors.KNeighborsClassifier, 3),
    "Gaussian naive Bayes": Recipe(GaussianNB, 3),
    "MLP": Recipe(partial(MLPClassifier, max_iter=30), 3),
    "MLP regressor, float64": Recipe(partial(MLPRegressor, max_iter=30), dtype=np.float64),
    "PCA, k-means": Recipe(lambda: make_pipeline(PCA(8), KMeans())),
    "XGBoost": Recipe(partial(XGBClassifier, n_jobs=1), 2, has_gaps=True),
    "XGBoost, 5 classes": Recipe(partial(XGBClassifier, n_jobs=1), 5),
    "XGBoost regressor": Recipe(partial(XGBRegressor, n_jobs=1)),
    "LightGBM": Recipe(partial(LGBMClassifier, **LIGHTGBM), 2, has_gaps=True),
    "LightGBM, 5 names": Recipe(partial(LGBMClassifier, **LIGHTGBM), 5, has_names=True),
    "LightGBM regressor": Recipe(partial(LGBMRegressor, **LIGHTGBM)),
}
