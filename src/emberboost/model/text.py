"""LightGBM's model text, with one extra line for what only Emberboost stores. docs/formats.md describes it."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from emberboost.data.schema import Schema
from emberboost.data.table import MAX_FEATURES
from emberboost.model.checks import MAX_OUTPUTS, check_trees, excerpt, read_count, read_json, refuse
from emberboost.model.derived import read_derived
from emberboost.model.forest import Forest, importances
from emberboost.model.tree import CATEGORY_NAN_LEFT, SPLIT, Tree, join_records
from emberboost.model.tree_text import join_numbers, read_tree, write_tree
from emberboost.params.saved import SAVED_APART, format_value

FORMAT_VERSION = 2  # Format 1 had no derived features.

# LightGBM stops at a header line with two equals signs, and quotes it in its error.
_NEEDS_EMBERBOOST = "needs=emberboost=LightGBM would misread this model. Load it with Emberboost."
_EARLY_IMPORTANCES = "feature importances:"  # Before LightGBM 2.2, nothing else marks the end of the trees.
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|inf|nan)"
_FEATURE_INFO = re.compile(rf"none|\[{_NUMBER}:{_NUMBER}\]|-?\d{{1,10}}(?::-?\d{{1,10}})*+", re.ASCII)
_PARAMETER = re.compile(r"\[(\w+): (.*)\]", re.ASCII)
_UNSAFE_IN_NAME = re.compile(r'[\s\x00-\x1f\x7f"\\\ud800-\udfff]')  # LightGBM copies names into JSON unescaped.


def write_text(
    forest: Forest, start_iteration: int = 0, num_iteration: int | None = -1, importance_type: str = "split"
) -> str:
    rounds = forest.rounds(start_iteration, num_iteration)
    forest, trees = forest.for_storage(rounds), forest.trees_of(rounds)
    wide = forest.expanded()  # Other readers of the header then ask for more columns, and never read past a row.
    names = [_UNSAFE_IN_NAME.sub("_", name) or "_" for name in wide.schema.feature_names]
    blocks = [f"Tree={number}\n{write_tree(tree)}\n\n" for number, tree in enumerate(trees)]
    scores = np.minimum(importances(trees, wide.n_features, importance_type), 2.0**63)
    ranked = [f"{names[i]}={int(scores[i])}\n" for i in np.argsort(-scores, kind="stable") if scores[i] >= 1]
    entries = {name: f"[{name}: {format_value(value)}]\n" for name, value in forest.parameters.items()}
    apart = "".join(entries.pop(name) for name in sorted(SAVED_APART & entries.keys()))
    extras = {
        "schema": json.loads(forest.schema.to_json()),
        "best_iteration": forest.best_iteration
        if rounds.start == 0 and 0 < forest.best_iteration <= rounds.stop
        else 0,
        "class_labels": forest.class_labels,
        "attributes": forest.attributes,
        **({"derived": [feature.to_json() for feature in forest.derived]} if forest.derived else {}),
    }
    return "".join(
        [
            *(line + "\n" for line in _header_lines(wide, trees, names, bool(forest.derived))),
            f"tree_sizes={join_numbers(map(len, blocks))}\n\n",
            *blocks,
            "end of trees\n\nfeature_importances:\n",
            *ranked,
            f"\nparameters:\n{''.join(entries.values())}\nend of parameters\n{apart}",
            f"\nemberboost:{_to_json(extras)}\n",
            f"\npandas_categorical:{_to_json(forest.schema.pandas_categorical)}\n",  # LightGBM reads the last line.
        ]
    )


def _to_json(value: object) -> str:
    return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))


def _header_lines(forest: Forest, trees: list[Tree], names: list[str], derives: bool) -> list[str]:
    lines = [
        "tree",
        "version=v4",
        f"num_class={forest.num_class}",
        f"num_tree_per_iteration={forest.n_outputs}",
        "label_index=0",
        f"max_feature_idx={forest.n_features - 1}",
    ]
    if forest.objective:
        lines.append(f"objective={forest.objective}")
    if forest.average_output:
        lines.append("average_output")
    lines.append(f"feature_names={' '.join(names)}")
    if signs := forest.monotone_constraints:
        lines.append(f"monotone_constraints={join_numbers(signs)}")
    lines.append(f"feature_infos={' '.join(forest.feature_infos)}")
    lines.append(f"emberboost_format={FORMAT_VERSION}")
    kinds = join_records([tree.splits for tree in trees], SPLIT)["decision_type"]
    if derives or forest.n_outputs != forest.num_class or (kinds & CATEGORY_NAN_LEFT).any():
        lines.append(_NEEDS_EMBERBOOST)
    return lines


def read_text(text: str) -> Forest:
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").strip().split("\n")
    if lines[0].strip() != "tree":
        refuse(f"it is neither LightGBM's model text nor XGBoost's JSON or UBJSON: it starts with {excerpt(lines[0])}")
    end = next((lines.index(line) for line in ("end of trees", _EARLY_IMPORTANCES) if line in lines), None)
    if end is None:
        refuse("the text is cut short: it has no 'end of trees' line")
    header, *blocks = _split_blocks(lines[1:end])
    if blocks and "leaf_parent" in blocks[0] and "num_cat" not in blocks[0]:
        refuse("it is from LightGBM 2.0.4 or older, whose trees later versions do not read either. Train it again")
    is_early = lines[end] == _EARLY_IMPORTANCES
    forest = _read_description(header, lines[end:])
    if is_early and forest.average_output:  # The leaves of those random forests hold predictions, not raw scores.
        forest.objective = "regression"
    if "tree_sizes" in header and len(header["tree_sizes"].split()) != len(blocks):
        refuse(f"its header lists {len(header['tree_sizes'].split()):,} trees, but it holds {len(blocks):,}")
    if len(blocks) % forest.n_outputs:
        refuse(f"its {len(blocks):,} trees do not make whole rounds of {forest.n_outputs:,}")
    forest.trees = [read_tree(block, number) for number, block in enumerate(blocks)]
    check_trees(forest.trees, forest.n_features + len(forest.derived))
    if forest.best_iteration > forest.n_rounds:
        refuse(f"its best iteration is {forest.best_iteration:,}, but it has {forest.n_rounds:,} rounds")
    return forest


def _split_blocks(lines: list[str]) -> list[dict[str, str]]:
    """The header's lines by name, then each tree's."""
    blocks: list[dict[str, str]] = [{}]
    for line in filter(None, lines):
        name, _, values = line.partition("=")
        if name == "Tree":
            blocks.append({})
        elif name in blocks[-1]:
            refuse(f"{f'tree {len(blocks) - 2}' if len(blocks) > 1 else 'its header'} has two {excerpt(name)} lines")
        else:
            blocks[-1][name] = values
    return blocks


def _read_description(header: dict[str, str], footer: list[str]) -> Forest:
    for name in ("num_class", "max_feature_idx", "feature_names", "feature_infos"):
        if name not in header:
            refuse(f"its header has no {name} line")
    num_class = read_count(header["num_class"], "num_class", 1, MAX_OUTPUTS)
    n_outputs = read_count(header.get("num_tree_per_iteration", num_class), "num_tree_per_iteration", 1, MAX_OUTPUTS)
    n_features = read_count(header["max_feature_idx"], "max_feature_idx", 0, MAX_FEATURES - 1) + 1
    names, infos = (_per_feature(header, name, n_features) for name in ("feature_names", "feature_infos"))
    for name, info in zip(names, infos, strict=True):
        if not _FEATURE_INFO.fullmatch(info):
            refuse(f"feature_infos has {excerpt(info)} for feature {excerpt(name)}")
    objective = header.get("objective", "").strip()
    if not re.fullmatch(r"[ -<>-~]*", objective):
        refuse(f"its objective line reads {excerpt(objective)}")
    parameters = _read_parameter_section(footer)
    if "monotone_constraints" in header:
        parameters["monotone_constraints"] = ",".join(_per_feature(header, "monotone_constraints", n_features))
    extras = _read_extras(header, footer)
    if extras:
        schema = Schema.from_json(json.dumps(extras["schema"]))
    else:
        categorical = _categorical_features(infos, parameters.get("categorical_feature", ""))
        schema = Schema.from_lightgbm(names, categorical, _footer_json(footer, "pandas_categorical"))
    derived = read_derived(extras.get("derived", []), schema)
    if len(schema.feature_names) + len(derived) != n_features:
        refuse(f"its schema has {len(schema.feature_names):,} columns, but its header has {n_features:,}")
    return Forest(
        schema=schema,
        feature_infos=infos[: schema.n_features],
        derived=derived,
        lightgbm_infos=None if extras else infos,
        n_outputs=n_outputs,
        num_class=num_class,
        objective="" if objective == "custom" else objective,
        average_output="average_output" in header,
        parameters=parameters,
        best_iteration=read_count(extras.get("best_iteration", 0), "best_iteration", 0, 2**31 - 1),
        class_labels=extras.get("class_labels"),
        attributes=extras.get("attributes", {}),
    )


def _per_feature(header: dict[str, str], name: str, n_features: int) -> list[str]:
    words = [word for word in header[name].split(" ") if word]  # Only at spaces: a name may hold a tab.
    if len(words) != n_features:
        refuse(f"it has {n_features:,} features, but {len(words):,} {name}")
    return words


def _categorical_features(infos: list[str], declared: str) -> list[int]:
    """A feature that training left unused shows as categorical only among the parameters."""
    listed = {int(word) for word in declared.split(",") if re.fullmatch("[0-9]{1,9}", word)}
    return [i for i, info in enumerate(infos) if (i in listed if info == "none" else not info.startswith("["))]


def _read_parameter_section(footer: list[str]) -> dict[str, str]:
    if "parameters:" not in footer:
        return {}
    lines = footer[footer.index("parameters:") + 1 :]
    if "end of parameters" not in lines and footer[0] != _EARLY_IMPORTANCES:
        refuse("the text is cut short: it has no 'end of parameters' line")
    entries = map(_PARAMETER.fullmatch, lines)  # Some follow that line.
    return {entry[1]: entry[2] for entry in entries if entry}


def _footer_json(footer: list[str], name: str) -> Any:
    for line in reversed(footer):
        if line in ("end of parameters", "feature_importances:", _EARLY_IMPORTANCES):  # Users' names lie above.
            break
        if line.startswith(name + ":"):
            return read_json(line[len(name) + 1 :], f"its {name} line")
    return None


def _read_extras(header: dict[str, str], footer: list[str]) -> dict[str, Any]:
    if "emberboost_format" not in header:
        return {}
    version = read_count(header["emberboost_format"], "emberboost_format", 1, 2**31 - 1)
    if version > FORMAT_VERSION:
        refuse(f"it has format {version} and this release reads up to {FORMAT_VERSION}. Upgrade Emberboost")
    extras = _footer_json(footer, "emberboost")
    if extras is None:
        refuse("the text is cut short: it has no 'emberboost:' line")
    kinds: dict[str, Any] = {"schema": dict, "attributes": dict, "class_labels": list | None}
    for name, kind in kinds.items():
        if not isinstance(extras, dict) or name not in extras or not isinstance(extras[name], kind):
            refuse(f"its 'emberboost:' line has no valid {name}")
    return extras
