"""What an automatic model records about its search, and that record in a few lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from emberboost.auto.plans import ADDITIVE
from emberboost.base.errors import InputError
from emberboost.model import Forest
from emberboost.model.derived import ARITHMETIC, DATE_PARTS, LOOKUP, WORD, all_names

if TYPE_CHECKING:
    from emberboost.auto.members import Member
    from emberboost.auto.search import Search

RECORD = "auto"  # The entry in `Booster.attributes`.
_MOST_LISTED = 6


def describe(forest: Forest, search: Search, shares: Mapping[Member, float]) -> dict[str, Any]:
    task, settings = search.task, Counter[str]()
    for member, share in shares.items():
        recipe = member.recipe
        name = f"{ADDITIVE} then {recipe.setting}" if recipe.stage and recipe.setting != ADDITIVE else recipe.setting
        settings[name] += share  # type: ignore[assignment]
    return {
        "folds": "by time" if task.time is not None else "at random" if task.groups is None else "by group",
        "held_out_rows": len(search.comparison.rows),
        "settings": dict(settings.most_common()),
        "ended_by": search.ended_by,
    }


def summarise(forest: Forest) -> str:
    try:
        return "\n".join(_lines(forest, forest.attributes[RECORD]))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError("The model has no valid record of an automatic fit.") from None


def _lines(forest: Forest, record: Mapping[str, Any]) -> list[str]:
    names = all_names(forest.schema.feature_names, forest.derived)

    def inputs_of(*ops: str) -> list[str]:
        return [" & ".join(names[x] for x in own.inputs) for own in forest.derived if own.op in ops]

    lists = {
        "Target statistics of": inputs_of(LOOKUP),
        "Parts of dates from": inputs_of(*DATE_PARTS),
        "Words from": inputs_of(WORD),
        "Arithmetic": [
            names[i][1:-1] for i, own in enumerate(forest.derived, forest.n_features) if own.op in ARITHMETIC
        ],
        "Left out as ids": record["ids"],
        "Giving the target away": record["leaks"],
    }
    settings = ", ".join(f"{share:.0%} {name}" for name, share in record["settings"].items())
    return [
        f"Out-of-fold {record['metric']}: {record['score']:.5g} (a constant: {record['baseline']:.5g}), "
        f"on {record['held_out_rows']:,} rows held out {record['folds']}.",
        *([] if record["has_signal"] else ["These rows do not show that the model beats a constant."]),
        f"{len(forest.trees):,} trees, objective {forest.objective.partition(' ')[0]}: {settings}.",
        *(f"{title}: {_listed(items)}." for title, items in lists.items() if items),
        *([f"The search was ended by {record['ended_by']}."] if record["ended_by"] else []),
    ]


def _listed(items: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = len(distinct) - _MOST_LISTED
    return ", ".join(distinct[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
