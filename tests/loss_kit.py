"""Run objectives and metrics by themselves, on one shard or on several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np

from emberboost.data.targets import Targets
from emberboost.metrics import create_metrics
from emberboost.objectives import BoundTargets, create_objective
from emberboost.params import resolve_params
from emberboost.runtime import Collective
from emberboost.runtime.cpu import CpuBackend

CPU = CpuBackend(1)
ALONE = Collective()
SEVERAL_SCORES_OR_LABELS = [
    {"objective": "cox", "metric": ["cox", "concordance"]},
    *({"objective": "aft", "aft_loss_distribution": noise} for noise in ("normal", "logistic", "extreme")),
    *({"objective": name} for name in ("normal", "lognormal", "student_t", "gamma_distribution", "negative_binomial")),
    {"objective": "expectile", "alpha": [0.2, 0.9]},
]


def targets_of(label, weight=None, group=None, position=None):
    return Targets(
        np.ascontiguousarray(label, np.float32),
        None if weight is None else np.ascontiguousarray(weight, np.float32),
        group_starts=None if group is None else np.concatenate([[0], np.cumsum(group)]).astype(np.int64),
        position=None if position is None else np.ascontiguousarray(position, np.int32),
    )


def bind(backend, params, targets, collective=ALONE):
    bound = BoundTargets.upload(backend, targets)
    objective = create_objective(resolve_params({"verbose": -1, **params}), bound.n_labels)
    return objective.bind(backend, bound, collective)


def gradients_of(backend, bound, scores):
    """Return the gradients and the hessians, each in the shape of the scores."""
    scores = np.ascontiguousarray(scores, np.float64)
    pairs = backend.empty(2 * scores.size, np.float32)
    bound.compute_gradients(backend.upload(scores), pairs)
    return np.moveaxis(backend.download(pairs).reshape(*scores.shape, 2), -1, 0)


def evaluate(backend, params, targets, scores, collective=ALONE):
    params = resolve_params({"verbose": -1, **params})
    bound = BoundTargets.upload(backend, targets)
    scores = backend.upload(np.ascontiguousarray(scores, np.float64))
    metrics = create_metrics(params, create_objective(params, bound.n_labels))
    return [result for metric in metrics for result in metric.bind(backend, bound, collective).evaluate(scores)]


def on_shards(cuts, work):
    """Return `work(rows, collective)` for each slice between the cuts, run side by side."""
    count = len(cuts) - 1
    barrier, posts = threading.Barrier(count, timeout=60), [None] * count

    class Shard(Collective):
        n_workers = count

        def __init__(self, index):
            self.rank, self.runs = index, np.array([[0, cuts[index]]])

        def gather(self, item):
            posts[self.rank] = item
            barrier.wait()
            items = list(posts)
            barrier.wait()
            return items

    with ThreadPoolExecutor(count) as pool:
        shards = [pool.submit(work, slice(cuts[i], cuts[i + 1]), Shard(i)) for i in range(count)]
        for shard in as_completed(shards):  # So the first error is the cause, and not the others' broken barrier.
            if shard.exception():
                barrier.abort()
                raise shard.exception()
        return [shard.result() for shard in shards]


def labels_for(objective, rng, signal):
    """Valid labels that depend on the signal; multiclass ones have four classes."""
    noisy = signal + rng.normal(size=len(signal))
    if objective == "binary":
        return noisy > 0.5
    if objective.startswith("multi") or objective in ("lambdarank", "rank_xendcg"):
        return np.digitize(noisy, [-0.5, 0.7, 1.5])
    if objective.startswith("cross_entropy"):
        return np.clip(0.5 + 0.3 * noisy, 0, 1)
    if objective == "cox":  # Times with ties, and events.
        return np.column_stack([np.ceil(20 * np.exp(-noisy / 2)), rng.random(len(noisy)) < 0.7])
    if objective == "aft":  # Exact times, and times censored on the right, on the left and on both sides.
        time, kind = np.exp(noisy), rng.integers(4, size=len(noisy))
        return np.column_stack([np.where(kind == 2, 0, time), time * np.array([1, np.inf, 1, 1.5])[kind]])
    if objective in ("poisson", "tweedie", "negative_binomial"):
        return rng.poisson(np.exp(noisy / 2))
    return np.exp(noisy / 2) if objective in ("gamma", "gamma_distribution", "lognormal") else 3 * noisy
