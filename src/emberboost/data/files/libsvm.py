"""LibSVM text: a label, perhaps qid:N, then index:value pairs. Indices count from 0, as in LightGBM."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.labels import NUMBER_PATTERN
from emberboost.data.table import MAX_FEATURES, SparseTable

_VALUE = rf"(?:{NUMBER_PATTERN}|(?i:[+-]?nan))"
_PAIR = rf"^(?:[0-9]{{1,18}}:{_VALUE}|qid:[0-9]{{1,15}})$"
_FIRST_PAIR = re.compile(rb"[ \t]*(?:[^\s,;:]+[ \t]+)?(?:qid:[0-9]+[ \t]+)?[0-9]+:[^\s,;:]+(?:[ \t]+[0-9]+:|\s*$|\s*#)")
_CLOCK_TIME = re.compile(rb"(?:\S*[0-9][-/][0-9]\S*[ \t]+|[ \t]*)[0-9]{1,2}:[0-5][0-9]\s*")


@dataclass(frozen=True)
class LibsvmFile:
    table: SparseTable
    label: NDArray[np.float64] | None
    query: NDArray[np.float64] | None  # an id for each row


def is_libsvm(text: bytes) -> bool:
    """Whether the first line with more than a label has a pair. A delimited file's header has none."""
    for line in text[: 1 << 16].split(b"\n", 100)[:100]:
        content = line.partition(b"#")[0].strip()
        if content and not re.fullmatch(rb"[-+0-9.eE]+(?:\s+qid:[0-9]+)?", content):
            return bool(_FIRST_PAIR.match(content)) and not _CLOCK_TIME.fullmatch(content)
    return False


def read_libsvm(text: bytes) -> LibsvmFile:
    lines = pc.split_pattern(pa.array([text], pa.large_binary()).cast(pa.large_string()), "\n").flatten()
    lines = pc.ascii_trim_whitespace(pc.replace_substring_regex(lines, "#.*", "") if b"#" in text else lines)
    used = pc.not_equal(lines, "")
    line_numbers = np.flatnonzero(_numpy(used)) + 1
    split = pc.ascii_split_whitespace(lines.filter(used))
    tokens, rows, n_rows = split.flatten(), _numpy(pc.list_parent_indices(split)), len(split)

    is_label = np.diff(rows, prepend=-1) != 0
    has_labels = ":" not in tokens[0].as_py()
    is_label &= has_labels
    valid = _numpy(pc.match_substring_regex(tokens, _PAIR))
    valid[is_label] = _numpy(pc.match_substring_regex(tokens.filter(is_label), f"^{_VALUE}$"))
    if not valid.all():
        at = int(np.argmin(valid))
        wanted = "a number as the label" if is_label[at] else "index:value"
        raise InputError(f"Line {line_numbers[rows[at]]} has {tokens[at].as_py()[:80]!r} where LibSVM has {wanted}.")
    label = _numpy(tokens.filter(is_label).cast(pa.float64())) if has_labels else None

    is_query = _numpy(pc.starts_with(tokens, "qid:"))
    query = None
    if is_query.any():
        counts = np.bincount(rows[is_query], minlength=n_rows)
        if (counts != 1).any():
            raise InputError(f"Line {line_numbers[np.argmax(counts != 1)]} needs exactly one qid, as others have one.")
        query = _numpy(pc.utf8_slice_codeunits(tokens.filter(is_query), 4).cast(pa.float64()))

    is_pair = ~(is_label | is_query)
    halves, rows = pc.split_pattern(tokens.filter(is_pair), ":"), rows[is_pair]
    features = _numpy(pc.list_element(halves, 0).cast(pa.int64()))
    values = _numpy(pc.list_element(halves, 1).cast(pa.float64()))
    n_features = int(features.max(initial=0)) + 1
    if n_features > MAX_FEATURES:
        line = line_numbers[rows[np.argmax(features)]]
        raise InputError(f"Line {line} has index {n_features - 1:,}; the limit is {MAX_FEATURES:,} features.")
    cells = np.sort(rows * n_features + features, kind="stable")
    if (repeats := np.flatnonzero(np.diff(cells) == 0)).size:
        row, feature = divmod(int(cells[repeats[0]]), n_features)
        raise InputError(f"Line {line_numbers[row]} has index {feature} twice.")
    starts = np.searchsorted(rows, np.arange(n_rows + 1))
    return LibsvmFile(SparseTable(starts, features, values, n_features), label, query)


def _numpy(array: Any) -> NDArray[Any]:
    return array.to_numpy(zero_copy_only=False, writable=True)
