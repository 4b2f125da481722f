"""A model as XGBoost sees it: rounds of trees, a base score apart from them, and the names of its features."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.missing import MISSING_ZERO
from emberboost.data.schema import CATEGORY, NUMBER, Schema, default_names
from emberboost.model.checks import MAX_NODES, excerpt, read_count, read_json, refuse
from emberboost.model.forest import Forest, used_features
from emberboost.model.tree import CATEGORICAL, MISSING_SHIFT, SPLIT, Tree, join_records
from emberboost.model.xgboost_objectives import OBJECTIVES, objective_line, setting_text
from emberboost.model.xgboost_trees import Section, TreeReader, write_nodes

# A feature's category labels in the order of their codes: integers, or text as objects. None if it has no labels.
Labels = NDArray[Any] | None

SCHEMA_ATTRIBUTE = "emberboost_schema"
ESTIMATOR_ATTRIBUTE = "scikit_learn"
IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")
_PARAMETER_NAMES = {"": "custom", "multi:softmax": "multiclass"}
_SAME_LINK = {"": "regression", "custom": "regression", "multiclassova": "binary", "rank_xendcg": "lambdarank"}
_SAME_LINK |= {"fair": "regression", "mape": "regression", "xentropy": "cross_entropy", "multi_quantile": "quantile"}
_SAME_LINK |= {"cox": "survival:cox", "aft": "survival:aft", "expectile": "regression"}


class Round(NamedTuple):
    n_parallel: int = 1  # Each parallel tree is one of the forest's rounds.
    has_vector_leaves: bool = False  # Its outputs' trees share their splits.


class StoredTree(NamedTuple):
    """One of XGBoost's trees: its first output, and the places of that output's tree and any others in the forest."""

    output: int
    places: range


@dataclass(eq=False, kw_only=True)
class XGBoostModel:
    n_features: int
    base_score: NDArray[np.float32]  # One for each output, on the objective's scale.
    objective: str
    settings: dict[str, Any] = field(default_factory=dict)  # The objective's own.
    trees: list[Tree] = field(default_factory=list)  # In a Forest's order, without the base score.
    rounds: list[Round] = field(default_factory=list)
    feature_names: list[str] | None = None
    feature_types: list[str] | None = None
    labels: dict[int, NDArray[Any]] = field(default_factory=dict)  # By feature.
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def margins(self) -> list[float]:
        return OBJECTIVES[self.objective].margins(self.base_score)

    @property
    def n_parallel(self) -> int:
        return self.rounds[-1].n_parallel if self.rounds else 1

    @property
    def estimator(self) -> dict[str, Any]:
        """What the estimator that saved this model said of itself."""
        described = read_json(self.attributes.get(ESTIMATOR_ATTRIBUTE, "{}"), "its description of an estimator")
        return described if isinstance(described, dict) else {}

    @property
    def splits_categories(self) -> bool:
        return bool((join_records([tree.splits for tree in self.trees], SPLIT)["decision_type"] & CATEGORICAL).any())

    def for_storage(self) -> XGBoostModel:
        """Labels may be private. XGBoost reads a frame with those of every feature or of none, so all go or stay."""
        return replace(self, labels={}) if self.labels and not self.splits_categories else self

    def add_round(self, trees: list[Tree], kind: Round, has_rescaled: bool) -> None:
        """`trees` are all those of a forest that is one round ahead."""
        first = 0 if has_rescaled else len(self.trees)
        self.trees[first:], self.rounds[len(self.rounds) :] = trees[first:], [kind]  # Ctrl-C cannot part these.

    def as_stored(self) -> XGBoostModel:
        """As a file would give it back: with float32 leaves, and with hessians in place of row counts."""
        twin, reader = self.copy(), TreeReader(self.n_features)
        for _, places in (tree for own in self.stored_trees() for tree in own):
            nodes = write_nodes([self.trees[at] for at in places], self.n_features)
            twin.trees[places.start : places.stop] = reader.read(Section(nodes, "tree"))
        return twin

    def importances(self, kind: str) -> NDArray[np.float32]:
        """For each feature: the number of its splits ("weight"), or their mean or total gain or cover."""
        if kind not in IMPORTANCE_TYPES:
            raise InputError(f"importance_type must be one of {', '.join(IMPORTANCE_TYPES)}, not {kind!r}.")
        firsts = [self.trees[tree.places.start].splits for own in self.stored_trees() for tree in own]
        counts = np.bincount(join_records(firsts, SPLIT)["feature"], minlength=self.n_features)
        splits = join_records([tree.splits for tree in self.trees], SPLIT)
        totals = np.bincount(splits["feature"], splits["gain" if "gain" in kind else "weight"], self.n_features)
        scores = counts if kind == "weight" else totals if "total" in kind else totals / np.maximum(counts, 1)
        return scores.astype(np.float32)

    def copy(self) -> XGBoostModel:
        return replace(self, trees=list(self.trees), rounds=list(self.rounds), attributes=dict(self.attributes))

    def round_starts(self) -> list[int]:
        """Where each round's trees start in `trees`, and the end."""
        return list(accumulate((own.n_parallel * self.n_outputs for own in self.rounds), initial=0))

    def sliced(self, rounds: range) -> XGBoostModel:
        starts = self.round_starts()
        trees = [tree for number in rounds for tree in self.trees[starts[number] : starts[number + 1]]]
        return replace(self, trees=trees, rounds=[self.rounds[number] for number in rounds])

    def stored_trees(self) -> list[list[StoredTree]]:
        """Each round's trees in XGBoost's order: by output, and within one by parallel tree."""
        width, by_round = self.n_outputs, []
        for start, own in zip(self.round_starts(), self.rounds, strict=False):
            firsts = range(start, start + own.n_parallel * width, width)
            outputs, size = ([0], width) if own.has_vector_leaves else (range(width), 1)
            by_round.append([StoredTree(k, range(at + k, at + k + size)) for k in outputs for at in firsts])
        return by_round

    def forest(self, with_base_score: bool = True) -> Forest:
        """A forest that predicts the same from the features' codes."""
        width, trees = self.n_outputs, list(self.trees)
        if with_base_score:
            first = trees[:width] or [Tree.constant(0.0)] * width
            trees[:width] = [tree.shifted(margin) for tree, margin in zip(first, self.margins, strict=True)]
        categorical = tuple(feature for feature, kind in enumerate(self.feature_types or ()) if kind == "c")
        return Forest(
            schema=Schema(default_names(self.n_features), categorical, gaps_are_missing=True),
            feature_infos=["none"] * self.n_features,
            n_outputs=width,
            num_class=width,
            objective=objective_line(self.objective, width),
            trees=trees,
        )


def to_forest(model: XGBoostModel) -> Forest:
    """The model for LightGBM's interface, which reads frames by name and label, and stops at the best iteration."""
    forest, attributes = model.forest(), model.attributes
    name = OBJECTIVES[model.objective].line.partition(" ")[0]
    forest.parameters = {
        "objective": _PARAMETER_NAMES.get(name, name),
        "num_class": str(model.n_outputs if model.objective.startswith("multi:") else 1),
    }
    if model.objective in ("survival:cox", "survival:aft", "binary:logitraw"):  # Their lines do not name the task.
        forest.attributes["xgboost_objective"] = model.objective
    levels = re.findall(r"\d+(?:\.\d+)?(?:[eE]-\d+)?", setting_text(model.settings.get("quantile_alpha", "")))
    if len(levels) == model.n_outputs:
        forest.parameters["alpha"] = ",".join(f"{float(level):.7g}" for level in levels)
    if "tweedie_variance_power" in model.settings:
        forest.parameters["tweedie_variance_power"] = f"{float(model.settings['tweedie_variance_power']):.7g}"
    if "best_iteration" in attributes:  # A model that was cut since may have fewer rounds than it says.
        best = read_count(attributes["best_iteration"], "best_iteration", 0, MAX_NODES)
        forest.best_iteration = sum(own.n_parallel for own in model.rounds[: best + 1])
    classes = model.estimator.get("classes_")
    if isinstance(classes, list) and len(classes) == max(model.n_outputs, 2):
        forest.class_labels = classes
    forest.schema = _schema_of(model, forest.schema)
    return forest


def _schema_of(model: XGBoostModel, bare: Schema) -> Schema:
    if SCHEMA_ATTRIBUTE in model.attributes:
        schema = Schema.from_json(model.attributes[SCHEMA_ATTRIBUTE])
        if schema.n_features != model.n_features:
            refuse(f"its schema has {schema.n_features:,} columns, but its trees have {model.n_features:,}")
        return schema
    names, bare_codes = model.feature_names, [feature for feature in bare.categorical if feature not in model.labels]
    unused = set(bare_codes).difference(used_features(model.trees).tolist()) if names and bare_codes else set()
    if names and (unlabelled := [names[feature] for feature in bare_codes if feature not in unused]):
        log.warning(
            f"The model has no usable labels for the categories of {excerpt(unlabelled)}: XGBoost stores them from 3.1 "
            "on, and before 3.4 only those in ASCII intact. Pass these features as the codes that they had in training."
        )
    known = {feature: tuple(own.tolist()) for feature, own in model.labels.items()} | dict.fromkeys(unused, ())
    labels = tuple(map(known.get, range(model.n_features)))
    return replace(
        bare,
        feature_names=tuple(names or bare.feature_names),
        kinds=tuple(NUMBER if entry is None else CATEGORY for entry in labels),
        labels=labels,
        column_names=tuple(names) if names else None,
    )


def from_forest(forest: Forest, rounds: range) -> XGBoostModel:
    """These rounds of a model of ours or LightGBM's. What XGBoost would predict otherwise is refused."""
    forest.require_plain("export to XGBoost")
    schema, trees = forest.schema, forest.trees_of(rounds)
    name, *words = forest.objective.removeprefix("multi_output ").split() or [""]
    options = dict(word.partition(":")[::2] for word in words)
    line = _SAME_LINK.get(name, name)
    objective = next((key for key, own in OBJECTIVES.items() if line in (key, own.line.partition(" ")[0])), None)
    if objective is None or "sqrt" in options:
        _refuse_to_write(f"the transform of objective {forest.objective!r}")
    for tree in trees:
        kinds = tree.splits["decision_type"]
        if tree.linear is not None:
            _refuse_to_write("linear leaves")
        if (((kinds >> MISSING_SHIFT) & 3 == MISSING_ZERO) & (kinds & CATEGORICAL == 0)).any():
            _refuse_to_write("zero_as_missing")
    settings: dict[str, Any] = {}
    if objective == "reg:quantileerror":
        levels = [float(level) for level in options.get("alpha", forest.parameters.get("alpha", "0.5")).split(",")]
        if len(levels) == forest.n_outputs:
            settings = {"quantile_alpha": levels}
        else:  # XGBoost would sort the outputs of several label columns.
            objective = "reg:absoluteerror"
    factor = float(options.get("sigmoid", 1)) / (len(rounds) or 1 if forest.average_output else 1)
    attributes = {SCHEMA_ATTRIBUTE: schema.to_json()}
    if rounds.start == 0 and 0 < forest.best_iteration <= rounds.stop:
        attributes["best_iteration"] = str(forest.best_iteration - 1)
    if forest.class_labels:
        described = {"_estimator_type": "classifier", "classes_": forest.class_labels}
        attributes[ESTIMATOR_ATTRIBUTE] = json.dumps(described, default=str)
    labels = {feature: label_array(own) for feature, own in enumerate(schema.labels) if own}
    is_named = schema.feature_names != default_names(schema.n_features)
    categorical = labels.keys() | {
        feature for feature in schema.categorical if schema.labels[feature : feature + 1] != ((),)
    }
    return XGBoostModel(
        n_features=forest.n_features,
        base_score=OBJECTIVES[objective].base_score([0.0] * forest.n_outputs),
        objective=objective,
        settings=settings,
        trees=trees if factor == 1 else [tree.scaled(factor) for tree in trees],
        rounds=[Round()] * len(rounds),
        feature_names=list(schema.column_names or schema.feature_names) if is_named else None,
        feature_types=["c" if i in categorical else "float" for i in range(forest.n_features)] if categorical else None,
        labels=labels,
        attributes=attributes,
    )


def label_array(labels: tuple[Any, ...], integer_type: Any = np.int64) -> NDArray[Any]:
    """XGBoost stores integers and text, so other labels become their text."""
    if labels and all(type(label) is int and -(2**63) <= label < 2**63 for label in labels):
        return np.array(labels, integer_type)
    return np.array([str(label) for label in labels], object)


def _refuse_to_write(what: str) -> NoReturn:
    raise InputError(f"XGBoost's models cannot express {what}. Save this one as text, under a name such as model.txt.")
