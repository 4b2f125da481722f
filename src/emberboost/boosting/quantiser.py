"""Round gradients and hessians to a few evenly spaced levels."""

from __future__ import annotations

import numpy as np

from emberboost.boosting.sampling_kernels import find_largest, quantise_row
from emberboost.boosting.scored_set import ScoredSet
from emberboost.params import Params
from emberboost.runtime import Buffer
from emberboost.runtime.chunks import chunks_for


class Quantiser:
    def __init__(self, params: Params, train: ScoredSet, gradients: Buffer, keeps_originals: bool) -> None:
        self._params = params
        self._train = train
        self._gradients = gradients
        self._largest = train.backend.empty(2 * train.n_outputs, np.int64)
        self._lanes = chunks_for(train.backend, train.n_rows, train.n_outputs)
        self.rounded = train.backend.empty(gradients.size, np.float32) if keeps_originals else gradients

    def round(self, round_number: int) -> None:
        params, train, largest = self._params, self._train, self._largest
        backend, n_rows, n_lanes = train.backend, train.n_rows, self._lanes.n_lanes
        backend.clear(largest)
        search = (*self._lanes, self._gradients, n_rows, largest)
        backend.map(find_largest, n_lanes * train.n_outputs, *search, cost=n_rows // n_lanes)
        if train.collective.n_workers > 1:
            backend.write(largest, np.max(train.collective.gather(backend.download(largest)), axis=0))
        key = (params.seed, round_number, *train.runs)
        levels = (params.stochastic_rounding, params.num_grad_quant_bins, largest)
        rows = (self._gradients, train.n_outputs, n_rows, self.rounded)
        backend.map(quantise_row, n_rows, *key, *levels, *rows, cost=4 * train.n_outputs)
