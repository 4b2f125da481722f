"""XGBoost's JSON and UBJSON tree models as a forest."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.data.schema import CATEGORY, NUMBER, Schema, default_names
from emberboost.model.checks import MAX_NODES, MAX_OUTPUTS, check_trees, excerpt, refuse
from emberboost.model.forest import Forest
from emberboost.model.tree import Tree
from emberboost.model.xgboost_trees import Section, TreeReader

MAX_FEATURES = 1 << 22  # Lower than for model text, as a bare count makes us invent that many names.

# Our objective with the same link, and the scale on which XGBoost stores the base score.
_OBJECTIVES = {
    "reg:squarederror": ("regression", "raw"),
    "reg:linear": ("regression", "raw"),
    "reg:squaredlogerror": ("regression", "raw"),
    "reg:pseudohubererror": ("huber", "raw"),
    "reg:absoluteerror": ("regression_l1", "raw"),
    "reg:quantileerror": ("quantile", "raw"),
    "reg:expectileerror": ("regression", "raw"),
    "reg:logistic": ("cross_entropy", "probability"),
    "binary:logistic": ("binary sigmoid:1", "probability"),
    "binary:logitraw": ("", "raw"),
    "count:poisson": ("poisson", "mean"),
    "reg:gamma": ("gamma", "mean"),
    "reg:tweedie": ("tweedie", "mean"),
    "survival:cox": ("poisson", "mean"),
    "survival:aft": ("poisson", "mean"),
    "multi:softprob": ("multiclass", "raw"),
    "multi:softmax": ("multi:softmax", "raw"),
    "rank:ndcg": ("lambdarank", "raw"),
    "rank:map": ("lambdarank", "raw"),
    "rank:pairwise": ("lambdarank", "raw"),
}
_PARAMETER_NAMES = {"": "custom", "multi:softmax": "multiclass"}
_LOGITRAW_AS_MARGIN = [1, 3, 1]  # Earlier releases store its base score as a probability.


@np.errstate(all="ignore")  # Values that overflow are refused by check_trees.
def read_xgboost(document: object) -> Forest:
    if not isinstance(document, dict) or "learner" not in document:
        refuse("it is JSON, but not what XGBoost's save_model writes. Dumps (dump_model, get_dump) cannot be loaded")
    learner = Section(document["learner"], "learner")
    sizes = learner.section("learner_model_param")
    n_features = sizes.count("num_feature", 1, MAX_FEATURES)
    n_outputs = max(sizes.count(name, 0, MAX_OUTPUTS, default=1) for name in ("num_class", "num_target")) or 1
    name = learner.section("objective").text("name")
    if name not in _OBJECTIVES:
        refuse(f"XGBoost's objective {excerpt(name)} has no counterpart here. These do: {', '.join(_OBJECTIVES)}")
    objective, scale = _OBJECTIVES[name]
    version = Section(document, "file").integers("version").tolist()
    if name == "binary:logitraw" and version < _LOGITRAW_AS_MARGIN:
        scale = "probability"

    booster = learner.section("gradient_booster")
    if (kind := booster.text("name")) not in ("gbtree", "dart"):
        refuse(f"XGBoost's booster {excerpt(kind)} is not a tree model. Only gbtree and dart can be loaded")
    model = (booster.section("gbtree") if "gbtree" in booster else booster).section("model")
    trees = _read_rounds(model, booster, n_features, n_outputs) or [Tree.constant(0.0)] * n_outputs
    starts = _base_scores(sizes.text("base_score"), scale, n_outputs).tolist()
    trees[:n_outputs] = [tree.shifted(start) for tree, start in zip(trees, starts, strict=False)]
    check_trees(trees, n_features)

    is_sorted = name == "reg:quantileerror" and version >= [3, 4]
    line_name = objective.partition(" ")[0]
    objective = _objective_line(objective, name, n_outputs, is_sorted)
    return Forest(
        schema=_read_schema(learner, model, n_features),
        feature_infos=["none"] * n_features,
        n_outputs=n_outputs,
        num_class=n_outputs,
        objective=objective,
        parameters={
            "objective": _PARAMETER_NAMES.get(line_name, line_name),
            "num_class": str(n_outputs if name.startswith("multi:") else 1),
        },
        trees=trees,
        best_iteration=_best_iteration(learner, model, len(trees) // n_outputs),
    )


def _best_iteration(learner: Section, model: Section, n_rounds: int) -> int:
    """In our rounds, counted from 1. A model that was cut after early stopping may have fewer than it says."""
    attributes = learner.section("attributes") if "attributes" in learner else None
    if attributes is None or "best_iteration" not in attributes:
        return 0
    n_parallel = model.section("gbtree_model_param").count("num_parallel_tree", 1, MAX_NODES, default=0)
    if not n_parallel:  # Before 1.6, only the number of trees that the best rounds hold tells of parallel ones.
        n_best = attributes.count("best_iteration", 0, MAX_NODES) + 1
        return min(attributes.count("best_ntree_limit", 0, MAX_NODES, default=n_best), n_rounds)
    return min((attributes.count("best_iteration", 0, MAX_NODES) + 1) * n_parallel, n_rounds)


def _objective_line(objective: str, name: str, n_outputs: int, is_sorted: bool) -> str:
    if name.startswith("multi:"):
        return f"{objective} num_class:{n_outputs}"
    if n_outputs == 1:
        return objective
    if is_sorted:  # From 3.4 on, XGBoost sorts each row's quantiles.
        return "multi_quantile"
    if name == "reg:expectileerror":
        refuse(f"XGBoost's objective {name!r} with several outputs has no counterpart here")
    return f"multi_output {objective}" if objective else ""


def _read_rounds(model: Section, booster: Section, n_features: int, n_outputs: int) -> list[Tree]:
    """The trees in our order. Each of XGBoost's parallel trees becomes a round of its own."""
    model.get("trees")
    documents = model.items("trees")
    outputs = model.integers("tree_info", len(documents)).tolist()
    holder = next((section for section in (booster, model) if "weight_drop" in section), None)
    has_weights = holder is not None and len(holder.floats("weight_drop"))
    weights = holder.floats("weight_drop", len(documents)).tolist() if holder and has_weights else None
    reader = TreeReader(n_features)
    by_output: list[list[Tree]] = [[] for _ in range(n_outputs)]
    for number, (nodes, first) in enumerate(zip(documents, outputs, strict=True)):
        trees = reader.read(Section(nodes, f"tree {number}"))
        if first < 0 or first + len(trees) > n_outputs:
            refuse(f"XGBoost's tree {number} adds to an output outside 0 to {n_outputs - 1}")
        for output, tree in enumerate(trees, first):
            by_output[output].append(tree.scaled(weights[number]) if weights else tree)
    if len({len(trees) for trees in by_output}) > 1:
        refuse("XGBoost's tree_info gives the outputs unequal numbers of trees")
    return [tree for trees in zip(*by_output, strict=True) for tree in trees]


def _base_scores(text: str, scale: str, n_outputs: int) -> NDArray[np.float64]:
    try:
        scores = np.array([float(word) for word in text.strip("[]").split(",")], np.float32).astype(np.float64)
        scores = np.broadcast_to(scores, n_outputs)
    except ValueError:
        refuse(f"XGBoost's base_score should be one number or {n_outputs:,}, not {excerpt(text)}")
    if scale == "probability":
        scores = np.log(scores / (1 - scores))
    elif scale == "mean":
        scores = np.log(scores)
    if not np.isfinite(scores).all():
        refuse(f"XGBoost's base_score {excerpt(text)} is out of range for its objective")
    return scores


def _read_schema(learner: Section, model: Section, n_features: int) -> Schema:
    names, types = (_per_feature(learner, part, n_features) for part in ("feature_names", "feature_types"))
    by_feature = _category_labels(model, n_features)
    labels = tuple(tuple(by_feature[i]) if i in by_feature else None for i in range(n_features))
    categorical = tuple(feature for feature, kind in enumerate(types) if kind == "c")
    if names and (unlabelled := [names[feature] for feature in categorical if feature not in by_feature]):
        log.warning(
            f"The model has no usable labels for the categories of {excerpt(unlabelled)}: XGBoost stores them from 3.1 "
            "on, and only those in ASCII intact. Pass these features as the codes that they had in training."
        )
    return Schema(
        feature_names=tuple(names) or default_names(n_features),
        categorical=categorical,
        kinds=tuple(NUMBER if entry is None else CATEGORY for entry in labels),
        labels=labels,
        column_names=tuple(names) or None,
        gaps_are_missing=True,
    )


def _per_feature(learner: Section, name: str, n_features: int) -> list[str]:
    words = learner.items(name)
    if words and (len(words) != n_features or not all(isinstance(word, str) for word in words)):
        refuse(f"XGBoost's {name} should have one text for each of {n_features:,} features")
    return words


def _category_labels(model: Section, n_features: int) -> dict[int, list[Any]]:
    """By feature, the labels that XGBoost 3.1 and later store for the categories of a data frame."""
    columns = model.section("cats").items("enc") if "cats" in model else []
    if len(columns) > n_features:
        refuse(f"XGBoost's cats describe {len(columns):,} features, but the model has {n_features:,}")
    labels: dict[int, list[Any]] = {}
    for feature, members in enumerate(columns):
        column = Section(members, f"categories of feature {feature}")
        values = column.integers("values")
        if not len(values):
            continue
        if "offsets" not in column:
            labels[feature] = values.tolist()
            continue
        text, offsets = values.astype(np.uint8).tobytes(), column.integers("offsets").tolist()
        if offsets != sorted(offsets) or min(offsets, default=0) < 0:
            refuse(f"XGBoost's {column.path} have offsets out of order")
        if text.isascii():  # XGBoost counts characters but cuts bytes, which garbles all other text.
            labels[feature] = [text[start:stop].decode() for start, stop in pairwise(offsets)]
    return labels
