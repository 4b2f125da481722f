"""One measured value, as callbacks and `Booster.eval` see it."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class EvalResult(NamedTuple):
    """Unpacks to four values, or to five in cross-validation, where it has a standard deviation."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool
    metric_std_dev: float | None = None

    def is_cv_result(self) -> bool:
        return self.metric_std_dev is not None

    def __len__(self) -> int:
        return 4 if self.metric_std_dev is None else 5

    def __iter__(self) -> Iterator[Any]:
        return iter(self[: len(self)])


def describe(results: list[EvalResult], show_stdv: bool = True) -> str:
    return "\t".join(
        f"{result.dataset_name}'s {result.metric_name}: {result.metric_value:g}"
        + (f" + {result.metric_std_dev:g}" if show_stdv and result.is_cv_result() else "")
        for result in results
    )


def with_distinct_names(results: list[EvalResult]) -> list[EvalResult]:
    """Curves and best scores go by name, so a set's second metric named "auc" becomes "auc_2"."""
    if len(results) < 2 or len({result[:2] for result in results}) == len(results):
        return results
    given, distinct = {result[:2] for result in results}, dict[tuple[str, str], EvalResult]()
    for result in results:
        data, name, number = result.dataset_name, result.metric_name, 1
        while (data, name) in distinct or (number > 1 and (data, name) in given):
            name = f"{result.metric_name}_{(number := number + 1)}"
        distinct[data, name] = EvalResult(data, name, *result[2:])
    return list(distinct.values())
