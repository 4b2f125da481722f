"""XGBoost's model files: one document, as JSON or as UBJSON."""

from __future__ import annotations

import json
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.model.checks import MAX_NODES, MAX_OUTPUTS, check_trees, excerpt, refuse
from emberboost.model.tree import Tree
from emberboost.model.ubjson import write_ubjson
from emberboost.model.xgboost_model import Round, XGBoostModel
from emberboost.model.xgboost_objectives import OBJECTIVES, OLD_NAMES, setting_text
from emberboost.model.xgboost_trees import Section, TreeReader, write_nodes

VERSION = [3, 4, 1]  # The release whose files these are.
MAX_FEATURES = 1 << 22  # Lower than for model text, as a bare count makes us invent that many names.

_LOGITRAW_AS_MARGIN = [1, 3, 1]  # Earlier releases store its base score as a probability.
_SORTED_QUANTILES = _WHOLE_LABELS = [3, 4]
# The types of integer labels, by XGBoost's numbers for them.
_LABEL_TYPES = dict(enumerate(map(np.dtype, "i1 u1 i2 u2 i4 u4 i8 u8".split()), 9))


@np.errstate(all="ignore")  # Values that overflow are refused by check_trees.
def read_xgboost(document: object) -> XGBoostModel:
    if isinstance(document, dict) and "Model" in document:  # What XGBoost's pickles hold.
        document = document["Model"]
    if not isinstance(document, dict) or "learner" not in document:
        refuse("it is JSON, but not what XGBoost's save_model writes. Dumps (dump_model, get_dump) cannot be loaded")
    learner, version = Section(document["learner"], "learner"), Section(document, "file").integers("version").tolist()
    sizes = learner.section("learner_model_param")
    n_features = sizes.count("num_feature", 1, MAX_FEATURES)
    n_outputs = max(sizes.count(name, 0, MAX_OUTPUTS, default=1) for name in ("num_class", "num_target")) or 1
    name, settings = _read_objective(learner.section("objective"))
    if name == "reg:quantileerror" and n_outputs > 1 and version < _SORTED_QUANTILES:
        name, settings = "reg:absoluteerror", {}  # It leaves a row's outputs in their order too.

    booster = learner.section("gradient_booster")
    if (kind := booster.text("name")) not in ("gbtree", "dart"):
        refuse(f"XGBoost's booster {excerpt(kind)} is not a tree model. Only gbtree and dart can be loaded")
    body = (booster.section("gbtree") if "gbtree" in booster else booster).section("model")
    attributes = learner.section("attributes") if "attributes" in learner else Section({}, "attributes")
    trees, rounds = _read_rounds(body, booster, attributes, n_features, n_outputs)
    check_trees(trees, n_features)

    base_score = _read_base_score(sizes.text("base_score"), n_outputs)
    if name == "binary:logitraw" and version < _LOGITRAW_AS_MARGIN:
        base_score = np.array(OBJECTIVES["binary:logistic"].margins(base_score), np.float32)
    if not np.isfinite(OBJECTIVES[name].margins(base_score)).all():
        refuse(f"XGBoost's base_score {excerpt(sizes.text('base_score'))} is out of range for its objective")
    return XGBoostModel(
        n_features=n_features,
        base_score=base_score,
        objective=name,
        settings=settings,
        trees=trees,
        rounds=rounds,
        feature_names=_per_feature(learner, "feature_names", n_features),
        feature_types=_per_feature(learner, "feature_types", n_features),
        labels=_read_labels(body, n_features, version),
        attributes={key: attributes.text(key) for key in attributes.members},
    )


def _read_objective(objective: Section) -> tuple[str, dict[str, Any]]:
    name = OLD_NAMES.get(objective.text("name"), objective.text("name"))
    if name not in OBJECTIVES:
        refuse(f"XGBoost's objective {excerpt(name)} has no counterpart here. These do: {', '.join(OBJECTIVES)}")
    known = OBJECTIVES[name]
    if known.section not in objective:
        return name, {}
    stored = objective.section(known.section)
    return name, {key: stored.text(key) for key in known.settings if key in stored}


def _read_rounds(
    body: Section, booster: Section, attributes: Section, n_features: int, n_outputs: int
) -> tuple[list[Tree], list[Round]]:
    body.get("trees")
    documents = body.items("trees")
    outputs = body.integers("tree_info", len(documents)).tolist()
    holder = next((section for section in (booster, body) if "weight_drop" in section), None)
    has_weights = holder is not None and len(holder.floats("weight_drop"))
    weights = holder.floats("weight_drop", len(documents)).tolist() if holder and has_weights else None
    reader = TreeReader(n_features)
    read = [reader.read(Section(nodes, f"tree {number}")) for number, nodes in enumerate(documents)]
    trees: list[Tree] = []
    rounds = []
    for start, stop in pairwise(_round_starts(body, attributes, len(documents), n_outputs)):
        by_output: list[list[Tree]] = [[] for _ in range(n_outputs)]
        for number in range(start, stop):
            if outputs[number] < 0 or outputs[number] + len(read[number]) > n_outputs:
                refuse(f"XGBoost's tree {number} adds to an output outside 0 to {n_outputs - 1}")
            for output, tree in enumerate(read[number], outputs[number]):
                by_output[output].append(tree.scaled(weights[number]) if weights else tree)
        if len({len(own) for own in by_output}) > 1:
            refuse("XGBoost's tree_info gives the outputs unequal numbers of trees")
        trees += [tree for parallel in zip(*by_output, strict=True) for tree in parallel]
        rounds.append(Round(len(by_output[0]), all(len(own) == n_outputs > 1 for own in read[start:stop])))
    return trees, rounds


def _round_starts(body: Section, attributes: Section, n_trees: int, n_outputs: int) -> list[int]:
    if "iteration_indptr" in body:
        starts: list[int] = body.integers("iteration_indptr").tolist()
        if starts[:1] != [0] or starts[-1] != n_trees or starts != sorted(set(starts)):
            refuse("XGBoost's iteration_indptr does not divide its trees into rounds")
        return starts
    if n_outputs > 1:  # A round starts with all the trees of output 0.
        n_parallel = int(np.argmax(np.append(body.integers("tree_info"), 1) != 0))
    else:  # Before 1.6, only the size of the best rounds tells of parallel trees.
        n_best = attributes.count("best_iteration", 0, MAX_NODES, default=0) + 1
        hinted = attributes.count("best_ntree_limit", 0, MAX_NODES, default=0) // n_best
        n_parallel = body.section("gbtree_model_param").count("num_parallel_tree", 1, MAX_NODES, default=hinted)
    return [*range(0, n_trees, max(n_parallel, 1) * n_outputs), n_trees]


def _read_base_score(text: str, n_outputs: int) -> NDArray[np.float32]:
    try:
        scores = np.array([float(word) for word in text.strip("[]").split(",")], np.float32)
        return np.broadcast_to(scores, n_outputs).copy()
    except ValueError:
        refuse(f"XGBoost's base_score should be one number or {n_outputs:,}, not {excerpt(text)}")


def _per_feature(learner: Section, name: str, n_features: int) -> list[str] | None:
    words = learner.items(name)
    if words and (len(words) != n_features or not all(isinstance(word, str) for word in words)):
        refuse(f"XGBoost's {name} should have one text for each of {n_features:,} features")
    return words or None


def _read_labels(body: Section, n_features: int, version: list[int]) -> dict[int, NDArray[Any]]:
    """XGBoost 3.1 and later store the labels of a data frame's categories."""
    columns = body.section("cats").items("enc") if "cats" in body else []
    if len(columns) > n_features:
        refuse(f"XGBoost's cats describe {len(columns):,} features, but the model has {n_features:,}")
    labels: dict[int, NDArray[Any]] = {}
    for feature, members in enumerate(columns):
        column = Section(members, f"categories of feature {feature}")
        values = column.integers("values")
        if "offsets" not in column:
            labels[feature] = values.astype(_LABEL_TYPES.get(column.count("type", 0, 99, default=0), np.int64))
            continue
        text, offsets = values.astype(np.uint8).tobytes(), column.integers("offsets").tolist()
        if offsets != sorted(offsets) or min(offsets, default=0) < 0:
            refuse(f"XGBoost's {column.path} have offsets out of order")
        if text.isascii() or version >= _WHOLE_LABELS:  # Before, it counts characters but cuts bytes.
            words = [text[start:stop].decode(errors="replace") for start, stop in pairwise(offsets)]
            labels[feature] = np.array(words, object)
    return {feature: own for feature, own in labels.items() if len(own)}


def write_xgboost(model: XGBoostModel, as_json: bool) -> bytes:
    by_round = model.stored_trees()
    stored = [tree for own in by_round for tree in own]
    body = {
        "cats": _write_labels(model),
        "gbtree_model_param": describe_trees(model),
        "iteration_indptr": list(accumulate(map(len, by_round), initial=0)),
        "tree_info": [tree.output for tree in stored],
        "trees": [
            write_nodes([model.trees[at] for at in tree.places], model.n_features, number)
            for number, tree in enumerate(stored)
        ],
    }
    learner = {
        "attributes": model.attributes,
        "feature_names": model.feature_names or [],
        "feature_types": model.feature_types or [],
        "gradient_booster": {"model": body, "name": "gbtree"},
        "learner_model_param": describe_outputs(model),
        "objective": describe_objective(model),
    }
    document = {"learner": learner, "version": VERSION}
    if as_json:  # XGBoost does not expand \u escapes.
        return json.dumps(document, separators=(",", ":"), ensure_ascii=False, default=_short_numbers).encode()
    return write_ubjson(document)


def describe_trees(model: XGBoostModel) -> dict[str, str]:
    return {"num_parallel_tree": str(model.n_parallel), "num_trees": str(sum(map(len, model.stored_trees())))}


def describe_outputs(model: XGBoostModel) -> dict[str, str]:
    has_classes = model.objective.startswith("multi:")
    return {
        "base_score": setting_text(model.base_score),
        "boost_from_average": "1",
        "num_class": str(model.n_outputs if has_classes else 0),
        "num_feature": str(model.n_features),
        "num_target": str(1 if has_classes else model.n_outputs),
    }


def describe_objective(model: XGBoostModel) -> dict[str, Any]:
    known, given = OBJECTIVES[model.objective], model.settings | {"num_class": model.n_outputs}
    settings = {key: setting_text(given.get(key, default)) for key, default in known.settings.items()}
    return {"name": model.objective} | ({known.section: settings} if settings else {})


def _short_numbers(values: NDArray[Any]) -> Any:
    """Floats get the fewest digits that give the same float32."""
    return (values.astype(str).astype(np.float64) if values.dtype.kind == "f" else values).tolist()


def _write_labels(model: XGBoostModel) -> dict[str, Any]:
    """Each feature's labels, and their order when sorted, in which text goes by its signed bytes."""
    columns: list[dict[str, Any]] = []
    orders: list[list[int]] = []
    for feature in range(model.n_features if model.labels else 0):
        labels = model.labels.get(feature, np.zeros(0, object))
        keys: list[Any] = labels.tolist()
        if labels.dtype.kind in "iu":
            number = next(number for number, dtype in _LABEL_TYPES.items() if dtype == labels.dtype)
            # UBJSON has no wider unsigned types, so those are stored as the same bits.
            columns.append({"type": number, "values": labels if number == 10 else labels.view(f"i{labels.itemsize}")})
        else:
            keys = [np.frombuffer(label.encode(), np.int8).tolist() for label in keys]
            offsets = list(accumulate(map(len, keys), initial=0)) if keys else []
            text = [byte for key in keys for byte in key]
            columns.append({"offsets": np.array(offsets, np.int32), "values": np.array(text, np.int8)})
        orders.append(sorted(range(len(keys)), key=keys.__getitem__))
    return {
        "enc": columns,
        "feature_segments": np.array(list(accumulate(map(len, orders), initial=0)) if orders else [], np.int32),
        "sorted_idx": np.array([place for order in orders for place in order], np.int32),
    }
