"""A model as an ONNX graph that takes the user's own columns. It needs the `onnx` package."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from emberboost.base.errors import InputError
from emberboost.data.labels import Label
from emberboost.export.features import Features, are_numbers, input_names
from emberboost.export.graph import DOUBLE, INT64, STRING, Graph, Value, strings
from emberboost.export.trees import TreeWriter
from emberboost.model import Forest
from emberboost.objectives import link_kernels as links
from emberboost.objectives.links import Link, link_from_text


def write_onnx(forest: Forest, start_iteration: int = 0, num_iteration: int | None = -1) -> bytes:
    """The first output is what `Booster.predict` gives, or else a survival or distribution estimator's `predict`.

    A classifier's second is the likeliest class, and a distribution's its parameters.
    """
    link, rounds, n_outputs = (
        link_from_text(forest.objective),
        forest.rounds(start_iteration, num_iteration),
        forest.n_outputs,
    )
    graph = Graph([*input_names(forest.schema), forest.schema.offset or ""])
    features = Features(graph, forest)
    scores = TreeWriter(features).scores(forest.trees_of(rounds), n_outputs)
    features.accept_the_rest()
    if forest.average_output and rounds:
        scores = graph("Div", scores, float(len(rounds)))

    fitted, offset = forest.attributes.get("distribution"), forest.schema.offset
    if offset is not None or (isinstance(fitted, dict) and fitted.get("has_offset")):
        given = graph.input(forest.n_features, offset or graph.free("offset"), DOUBLE, "Added to the raw scores.")
        moved = np.ones(n_outputs) if fitted is None else np.eye(n_outputs)[0]  # Of a distribution, the centre alone.
        scores = graph("Add", scores, graph("Mul", graph.columns([given]), moved))

    if "survival" in forest.attributes:
        risk = graph("Mul", scores, -1.0 if forest.objective.startswith("aft") else 1.0)
        graph.output("prediction", graph("Squeeze", risk, [1]), DOUBLE, None, "The risk: higher is sooner.")
    elif fitted is not None:
        parameters = _linked(graph, scores, link, n_outputs)
        graph.output("prediction", _mean(graph, parameters, forest.objective), DOUBLE, None, "The mean.")
        graph.output("parameters", parameters, DOUBLE, n_outputs, "The distribution's parameters.")
    elif link.picks_class:
        graph.output("prediction", graph("Cast", _best(graph, scores), to=DOUBLE), DOUBLE, None, "The class's number.")
    elif n_outputs == 1:
        graph.output("prediction", graph("Squeeze", _linked(graph, scores, link, 1), [1]), DOUBLE, None, "")
    else:
        graph.output("prediction", _linked(graph, scores, link, n_outputs), DOUBLE, n_outputs, "")
    metadata = {"objective": forest.objective}
    if (classes := forest.classes) is not None:
        _add_class(graph, scores, classes, n_outputs)
        metadata["classes"] = json.dumps(classes)
    return graph.serialize(metadata)


def _linked(graph: Graph, scores: Value, link: Link, n_outputs: int) -> Value:
    match link.kind:
        case links.IDENTITY:
            return scores
        case links.SIGNED_SQUARE:
            return graph("Mul", graph("Abs", scores), scores)
        case links.EXP:
            return graph("Exp", scores)
        case links.LOGISTIC:  # onnxruntime's Sigmoid loses small probabilities.
            return graph("Div", 1.0, graph("Add", 1.0, graph("Exp", graph("Mul", scores, -link.slope))))
        case links.STEP:
            return graph("Cast", graph("Greater", scores, 0.0), to=DOUBLE)
        case links.SOFTPLUS:
            return _softplus(graph, scores)
        case links.RISING:
            rises = graph("Add", _softplus(graph, scores), links.LEAST_RISE)
            return graph("CumSum", graph("Where", np.arange(n_outputs) == 0, scores, rises), 1)
        case links.SOFTMAX:
            return graph("Softmax", scores, axis=1)
        case links.SORTED:
            return graph("TopK", scores, [n_outputs], n_outputs=2, axis=1, largest=0)
        case links.LOCATION_SCALE:
            return graph("Where", np.arange(n_outputs) == 0, scores, graph("Exp", scores))
    raise InputError("Cannot export this model to ONNX: its objective's link has no ONNX form.")


def _softplus(graph: Graph, scores: Value) -> Value:
    rest = graph("Log", graph("Add", 1.0, graph("Exp", graph("Neg", graph("Abs", scores)))))
    return graph("Add", graph("Max", scores, 0.0), rest)


def _mean(graph: Graph, parameters: Value, objective: str) -> Value:
    centre = graph("Gather", parameters, 0, axis=1)
    if objective != "lognormal":
        return centre
    scale = graph("Gather", parameters, 1, axis=1)
    return graph("Mul", centre, graph("Exp", graph("Mul", graph("Mul", scale, scale), 0.5)))


def _best(graph: Graph, scores: Value) -> Value:
    return graph("ArgMax", scores, axis=1, keepdims=0)


def _add_class(graph: Graph, scores: Value, classes: Sequence[Label], n_outputs: int) -> None:
    best = _best(graph, graph("Mul", scores, [0.0, 1.0]) if n_outputs == 1 else scores)
    if all(type(label) is int and abs(label) < 2**63 for label in classes):
        labels, kind = np.array(classes, np.int64), INT64
    elif are_numbers(classes):
        labels, kind = np.array(classes, np.float64), DOUBLE
    else:
        labels, kind = strings(map(str, classes)), STRING
    graph.output("class", graph("Gather", labels, best), kind, None, "The likeliest class.")
