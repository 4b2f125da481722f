"""Translate the parameters that depend on the order of splits into what the stepwise grower reads."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from emberboost.base.errors import InputError
from emberboost.binning.bins import Bins
from emberboost.data.schema import Schema
from emberboost.params import Params
from emberboost.tree.constraints.forced_splits import read_forced_splits
from emberboost.tree.stepwise.step_records import ADVANCED, BASIC, INTERMEDIATE, Cost, ForcedSplit

_METHODS = {"basic": BASIC, "intermediate": INTERMEDIATE, "advanced": ADVANCED}


@dataclass(frozen=True)
class StepwiseOptions:
    costs: np.ndarray  # A Cost record for each feature. All costs include cegb_tradeoff.
    split_cost: float = 0.0
    method: int = BASIC
    shares_splits: bool = False  # Between the trees of a round.
    forced_splits: np.ndarray = field(default_factory=lambda: np.zeros(0, ForcedSplit.dtype))

    @property
    def has_lazy_costs(self) -> bool:
        return bool(self.costs["lazy"].any())

    @property
    def has_feature_costs(self) -> bool:
        """These depend on earlier trees."""
        return self.has_lazy_costs or bool(self.costs["coupled"].any())

    @property
    def has_costs(self) -> bool:
        return self.has_feature_costs or self.split_cost != 0


def stepwise_options(params: Params, bins: Bins, schema: Schema, n_outputs: int) -> StepwiseOptions | None:
    """Return None if a back end's own, faster grower makes the same trees."""
    costs = np.zeros(len(bins.features), Cost.dtype)
    for kind in ("coupled", "lazy"):
        if values := getattr(params, name := f"cegb_penalty_feature_{kind}"):
            if len(values) != len(bins.mappers):
                raise InputError(
                    f"{name} has {len(values)} values, but the data has {len(bins.mappers)} columns. Give one for each."
                )
            if min(values) < 0:
                raise InputError(f"{name} holds {min(values):g}, but a cost cannot be negative.")
            costs[kind] = params.cegb_tradeoff * np.array(values)[bins.features["column"]]
    options = StepwiseOptions(
        costs,
        params.cegb_tradeoff * params.cegb_penalty_split,
        _METHODS[params.monotone_constraints_method] if any(params.monotone_constraints) else BASIC,
        params.multi_strategy == "multi_output_tree" and n_outputs > 1,
        read_forced_splits(params.forcedsplits_filename, bins, schema),
    )
    steers_one_tree = options.method != BASIC or options.forced_splits.size > 0
    if options.shares_splits and steers_one_tree:
        raise InputError(
            "multi_strategy='multi_output_tree' cannot be combined with forced splits, or with the intermediate and "
            "advanced monotone methods. Leave those out, or set multi_strategy='one_output_per_tree'."
        )
    return options if steers_one_tree or options.has_costs or options.shares_splits else None
