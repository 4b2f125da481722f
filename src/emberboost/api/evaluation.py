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
