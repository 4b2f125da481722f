"""XGBoost's objectives as its files describe them, and what each is here."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.formulas import maths

# The scale on which a base score is stored.
MARGIN, PROBABILITY, MEAN, RISING = "margin", "probability", "mean", "rising"
EPSILON = 1e-6  # The least base probability, and the least gap between two expectiles.


class XGBoostObjective(NamedTuple):
    line: str  # The objective line of a model with one output and the same link.
    metric: str  # The default.
    scale: str = MARGIN
    section: str = ""  # Under which name a file keeps the settings.
    settings: Mapping[str, Any] = {}  # With their defaults.

    def margins(self, base_score: NDArray[np.float32]) -> list[float]:
        """The raw scores that a base score stands for. They are not finite if it is out of range."""
        scores = base_score.tolist()
        if self.scale == PROBABILITY:
            scores = [min(max(p, EPSILON), 1 - EPSILON) if 0 <= p <= 1 else np.nan for p in scores]
            scores = [p / (1 - p) for p in scores]
        if self.scale == RISING:  # The first as it is, and the others as the inverse softplus of their gaps.
            gaps = [max(high - low - EPSILON, EPSILON) for low, high in pairwise(scores)]
            scores[1:] = [gap + maths.log(-maths.expm1(-gap)) for gap in gaps]
        elif self.scale != MARGIN:
            scores = [maths.log(score) if score > 0 else np.nan for score in scores]
        return np.array(scores, np.float32).tolist()

    def base_score(self, margins: list[float]) -> NDArray[np.float32]:
        if self.scale == RISING:
            return np.cumsum([margins[0], *(EPSILON + maths.softplus(gap) for gap in margins[1:])]).astype(np.float32)
        link: Any = {MARGIN: float, PROBABILITY: maths.logistic, MEAN: maths.exp}[self.scale]
        scores = np.array([link(margin) for margin in margins], np.float32)
        if self.scale == PROBABILITY:  # Labels of one class. `margins` moves these back.
            scores[scores < 1.001 * EPSILON], scores[scores >= np.float32(1 - EPSILON)] = 0, 1
        return scores


_WEIGHTED = "reg_loss_param", {"scale_pos_weight": 1.0}
_CLASSES = "softmax_multiclass_param", {"num_class": 0}
_AFT = "aft_loss_param", {"aft_loss_distribution": "normal", "aft_loss_distribution_scale": 1.0}
_TWEEDIE = "tweedie_regression_param", {"tweedie_variance_power": 1.5}
UNSET_PAIRS = 2**32 - 1
_RANKING = (
    "lambdarank_param",
    {
        "lambdarank_bias_norm": 1.0,
        "lambdarank_normalization": True,
        "lambdarank_num_pair_per_sample": UNSET_PAIRS,
        "lambdarank_pair_method": "topk",
        "lambdarank_score_normalization": True,
        "lambdarank_unbiased": False,
        "ndcg_exp_gain": True,
    },
)

# The first with a given line is the one that a model of ours is written as.
_FACTS: list[tuple[Any, ...]] = [
    ("reg:squarederror", "regression", "rmse", MARGIN, *_WEIGHTED),
    ("reg:squaredlogerror", "regression", "rmsle"),
    ("reg:pseudohubererror", "huber", "mphe", MARGIN, "pseudo_huber_param", {"huber_slope": 1.0}),
    ("reg:absoluteerror", "regression_l1", "mae"),
    ("reg:quantileerror", "quantile", "quantile", MARGIN, "quantile_loss_param", {"quantile_alpha": ()}),
    ("reg:expectileerror", "regression", "expectile", RISING, "expectile_loss_param", {"expectile_alpha": ()}),
    ("reg:logistic", "cross_entropy", "rmse", PROBABILITY, *_WEIGHTED),
    ("binary:logistic", "binary sigmoid:1", "logloss", PROBABILITY, *_WEIGHTED),
    ("binary:logitraw", "", "logloss", MARGIN, *_WEIGHTED),
    ("binary:hinge", "binary:hinge", "error"),
    ("count:poisson", "poisson", "poisson-nloglik", MEAN, "poisson_regression_param", {"max_delta_step": 0.7}),
    ("reg:gamma", "gamma", "gamma-deviance", MEAN, *_WEIGHTED),
    ("reg:tweedie", "tweedie", "tweedie-nloglik", MEAN, *_TWEEDIE),
    ("survival:cox", "poisson", "cox-nloglik", MEAN),
    ("survival:aft", "poisson", "aft-nloglik", MEAN, *_AFT),
    ("multi:softprob", "multiclass", "mlogloss", MARGIN, *_CLASSES),
    ("multi:softmax", "multi:softmax", "mlogloss", MARGIN, *_CLASSES),
    ("rank:ndcg", "lambdarank", "ndcg", MARGIN, *_RANKING),
    ("rank:map", "lambdarank", "map", MARGIN, *_RANKING),
    ("rank:pairwise", "lambdarank", "ndcg", MARGIN, *_RANKING),
]
OBJECTIVES: dict[str, XGBoostObjective] = {name: XGBoostObjective(*facts) for name, *facts in _FACTS}
OLD_NAMES = {"reg:linear": "reg:squarederror"}


def objective_line(name: str, n_outputs: int) -> str:
    """Our objective line with the same transform of a row's scores."""
    line = OBJECTIVES[name].line
    if name.startswith("multi:"):
        return f"{line} num_class:{n_outputs}"
    if n_outputs == 1 or not line:
        return line
    return {"reg:quantileerror": "multi_quantile", "reg:expectileerror": name}.get(name, f"multi_output {line}")


def setting_text(value: Any) -> str:
    """XGBoost stores every setting as text."""
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ",".join(str(item) for item in np.asarray(value, np.float32)) + "]"
    if isinstance(value, float):
        return f"{np.float32(value):.9g}"
    return str(int(value) if isinstance(value, bool) else value)
