"""Data cut into chosen partitions on chosen workers, and the fit of one process to compare with."""

from itertools import pairwise

import numpy as np

import emberboost as lgb
from loss_kit import labels_for

N_ROWS, QUERY_ROWS = 1500, 12
# Uneven, with empty partitions at both ends and inside, one of a single row, and cuts through queries.
CUTS = [0, 0, 130, 131, 600, 600, 905, 1200, N_ROWS, N_ROWS]
PARAMS = {"num_leaves": 8, "min_data_in_leaf": 5, "learning_rate": 0.4, "verbosity": -1, "device_type": "cpu"}
LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},  # It serves HTTP even so.
    "threads_per_worker": 1,
}


def problem(objective, seed=0, n_rows=N_ROWS):
    """Return features, whose last column holds category codes, and the fields of a Dataset."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 5)).astype(np.float32)
    x[:, 4] = rng.integers(9, size=n_rows)
    label = labels_for(objective, rng, x[:, 0] - x[:, 1] * x[:, 2] + x[:, 4] % 3 - 1).astype(np.float32)
    x[rng.random(n_rows) < 0.1, 1] = np.nan
    weight = rng.uniform(0.2, 3, n_rows)
    weight[:131], weight[130] = 1, 0  # Whole partitions that count alike, or not at all.
    fields = {"label": np.round(label) if objective == "l1" else label, "weight": weight}
    return x, fields | ({"group": [QUERY_ROWS] * (n_rows // QUERY_ROWS)} if "rank" in objective else {})


def dealt(client, data, cuts, workers):
    """Return a Dask collection of these partitions, which lie on the workers in turn, last first."""
    import dask.array as da
    import dask.dataframe as dd

    rows = data.iloc if hasattr(data, "iloc") else data
    parts = [rows[start:stop] for start, stop in pairwise(cuts)]
    futures = [
        client.submit(
            lambda part: part, part, workers=[workers[~i % len(workers)]], allow_other_workers=True, pure=False
        )
        for i, part in enumerate(parts)
    ]
    if hasattr(data, "iloc"):
        return dd.from_delayed(futures, meta=data.iloc[:0], verify_meta=False)
    return da.concatenate([da.from_delayed(f, p.shape, meta=data[:0]) for f, p in zip(futures, parts, strict=True)])


def on_cluster(client, x, fields, cuts, workers, **options):
    """Return a Dataset whose labels are cut like its features, whose weights are cut otherwise, and the rest not."""
    import dask.array as da

    lazy = {"label": dealt(client, fields["label"], cuts, workers[::-1])}
    if "weight" in fields:
        lazy["weight"] = da.from_array(fields["weight"], chunks=400)
    return lgb.Dataset(dealt(client, x, cuts, workers), **(fields | lazy), **options)


def outcome(train, params, train_set, valid_set, rounds=6, callbacks=(), **options):
    """Return all that a fit must reproduce."""
    history, sets = {}, [train_set, valid_set]
    callbacks = [lgb.record_evaluation(history), *callbacks]
    booster = train(PARAMS | params, train_set, rounds, sets, callbacks=callbacks, **options)
    return booster.model_to_string().splitlines(), booster.best_iteration, history


def alone_and_on_cluster(client, workers, params, cuts=CUTS, device="cpu", callbacks=(), **options):
    """The validation set lies on two workers at most. Only the cluster's fit gets the device and the callbacks."""
    objective = params["objective"] if isinstance(params["objective"], str) else "l2"
    (x, fields), (valid_x, valid_fields) = problem(objective), problem(objective, 1, 360)
    sets = lgb.Dataset(x, **fields, categorical_feature=[4]), lgb.Dataset(valid_x, **valid_fields)
    alone = outcome(lgb.train, params, *sets, **options)
    sets = (
        on_cluster(client, x, fields, cuts, workers, categorical_feature=[4]),
        on_cluster(client, valid_x, valid_fields, [0, 200, 360], workers),
    )
    params = params | {"device_type": device}
    return alone, outcome(lgb.dask.train, params, *sets, callbacks=callbacks, client=client, **options)
