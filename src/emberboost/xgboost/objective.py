"""Objectives that are objects, and that are told the round."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any


class Objective(ABC):
    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: Any) -> tuple[Any, Any]:
        """The gradients and hessians at these raw scores."""


class TreeObjective(Objective):
    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """XGBoost would choose splits by what this returns. Here the full gradients choose them, with a warning."""
        return None
