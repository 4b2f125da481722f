"""The parameter reference page: `python -m emberboost.params.reference > docs/parameters.md`."""

from itertools import groupby

from emberboost.params import table
from emberboost.params.saved import format_value
from emberboost.params.spec import Choice, Spec
from emberboost.params.unbuilt import TAKEN_BY_DASK, UNBUILT
from emberboost.params.values import TYPES

_INTRODUCTION = """# Parameters

Names, aliases, defaults and ranges are LightGBM 4.7's, except that `device_type` defaults to `auto`.
`device_memory_limit`, `multi_strategy` and `scores_are_logits` are additions.

- A value may be a Python value or text, as on a command line: `true`, `0.1`, `1,0,-1`, `[0,1],[2,3]`. `None` and the
  empty string leave a parameter unset.
- If a parameter is given under several spellings, the main name wins, then the aliases in the order shown.
- An unknown name warns and offers the nearest known one. A parameter that only other objectives, metrics or modes read
  warns too, and names them. A value that cannot be honoured raises `InputError`.

This page is generated from `params/table.py` by `python -m emberboost.params.reference > docs/parameters.md`."""

_SECTION_NOTES = {
    table.internal.title: "These only tune LightGBM's own internals. They are checked, and then change nothing.",
    table.command.title: "The command line acts on these. `train` and `cv` take the same things as arguments.",
    table.file.title: "These apply when data is given as a file's path.",
    table.prediction.title: "Pass these to `predict` by keyword.",
}


def reference_page() -> str:
    parts = [_INTRODUCTION]
    for title, specs in groupby(table.SPECS.values(), lambda spec: spec.section):
        rows = ["| Name and aliases | Default | Values | Meaning |", "|---|---|---|---|", *map(_row, specs)]
        parts += [f"## {title}", *filter(None, [_SECTION_NOTES.get(title)]), "\n".join(rows)]
    return "\n\n".join(parts)


def _row(spec: Spec) -> str:
    names = f"**`{spec.name}`**" + ("<br>" + ", ".join(f"`{alias}`" for alias in spec.aliases) if spec.aliases else "")
    default = str(spec.default).lower() if spec.type is bool else format_value(spec.default)
    if isinstance(spec.valid, Choice):
        values = ", ".join(f"`{word}`" for word in spec.valid.spellings)
    else:
        values = f"{TYPES[spec.type][0]} {spec.valid or ''}".rstrip()
    refusal = f" **Not supported:** any other value than the default raises. {UNBUILT.get(spec.name)}".rstrip()
    if spec.name in TAKEN_BY_DASK:
        refusal = " Outside [Dask](scaling.md), any other value than the default raises."
    return f"| {names} | {default and f'`{default}`'} | {values} | {spec.doc}{refusal * (spec.name in UNBUILT)} |"


if __name__ == "__main__":
    print(reference_page())
