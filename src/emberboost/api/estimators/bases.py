"""scikit-learn's base classes, or empty ones so that the estimators can be named without it."""

from typing import TYPE_CHECKING

__all__ = ["HAS_SKLEARN", "BaseEstimator", "ClassifierMixin", "NotFittedError", "RegressorMixin"]

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import NotFittedError

    HAS_SKLEARN = True
except ImportError:
    HAS_SKLEARN = False
    if not TYPE_CHECKING:
        BaseEstimator, ClassifierMixin, RegressorMixin = (type("Absent", (), {}) for _ in range(3))
        NotFittedError = ValueError
