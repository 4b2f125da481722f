"""The blend that a search has found, as one forest."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from emberboost.auto.members import Member, Part
from emberboost.auto.search import Search
from emberboost.features.task import Floats
from emberboost.model import Forest, Tree
from emberboost.model.narrowing import renumbered


def join(search: Search) -> tuple[Forest, dict[Member, float]]:
    """Also return each member's share."""
    comparison, features, signs = search.comparison, search.features, search.trainer.signs
    blend, members = comparison.blend(search.plan.n_picks), comparison.blendable()
    shares = {members[pick]: count / len(blend.picks) for pick, count in Counter(blend.picks).items()}
    scaled = {member: share * blend.scale for member, share in shares.items()}
    weights: dict[Part, float] = {}
    for member, weight in (scaled | {comparison.constant(comparison.best): 1 - blend.scale}).items():
        models = search.refitted.get(member) or member.models  # Those on the folds, if there was no time for more.
        for part in (part for model in models for part in model if weight):
            weights[part] = weights.get(part, 0.0) + weight / len(models)
    trees: list[Tree] = []
    for (recipe, forest), weight in weights.items():
        numbers = np.array(recipe.view, np.int32)
        for tree in forest.trees:
            trees.append(renumbered(tree.scaled(weight), numbers))
            trees[-1].splits["gain"] *= abs(weight) * recipe.learning_rate  # Slow learners repeat their gains.
    first, task = next(iter(weights)).forest, search.task
    parameters = {name: first.parameters[name] for name in ("objective", "num_class")}
    if signs:
        parameters["monotone_constraints"] = ",".join(str(signs.get(x, 0)) for x in range(features.n_columns))
    infos = [_info(values, column in task.schema.categorical) for column, values in enumerate(task.matrix.T)]
    joined = replace(first, trees=trees, feature_infos=infos, parameters=parameters, best_iteration=0, attributes={})
    return features.finish(joined), shares


def _info(values: Floats, is_categorical: bool) -> str:
    """A column's entry in `Forest.feature_infos`."""
    known = values[np.isfinite(values)]
    if not len(known):
        return "none"
    if is_categorical:
        return ":".join(map(str, [-1, *np.unique(known).astype(np.int64).tolist()]))
    return f"[{float(known.min())!r}:{float(known.max())!r}]"
