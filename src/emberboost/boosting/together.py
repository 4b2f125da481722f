"""Take several models through their rounds together: in batches on a GPU, and side by side on the CPU's cores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from weakref import WeakSet

from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting.batch import Batch, batch_key
from emberboost.boosting.cpu import with_threads
from emberboost.boosting.gbdt import GBDT, work_of
from emberboost.params import Params
from emberboost.runtime import Backend, BuildError, select_backend
from emberboost.runtime.threads import run_tasks, thread_count

MAX_CELLS = 1 << 25  # A larger table keeps a device busy with one model.
MEMORY_SHARE = 8  # The models that are under way take about an eighth of the memory.
ROW_BYTES = 48  # Of one output of one model.
LEAF_BYTES_PER_BIN = 48
GPU_MODELS = 64
BATCH_MODELS = 32  # Two batches on queues of their own fill each other's gaps.
MODELS_PER_THREAD = 8  # So that few threads wait at a round's end.
LEAST_USE = 0.8  # Of the cores, for models to share them out rather than take turns with all.
LEAST_FILL = 0.25  # An emptier batch is rebuilt for the models that are left.


class Together:
    def __init__(self, settings: Sequence[Params], binned: BinnedSet, measures_training: bool = False) -> None:
        """Prepare for a model of each setting on this table, or on a part of it."""
        self._n_models, self._measures_training = len(settings), measures_training
        self._work = sum(work_of(params, binned) for params in settings)
        self._home = binned.backend
        self.has_statistics = any(params.target_statistics for params in settings)
        backend = select_backend(settings[0], self._work, self._home)
        n_bins = int(binned.bins.features["n_bins"].sum())
        model_bytes = max(
            params.num_class * (ROW_BYTES * binned.n_rows + LEAF_BYTES_PER_BIN * n_bins * _leaves(params, binned))
            for params in settings
        )
        room = max(backend.memory_bytes // MEMORY_SHARE // model_bytes, 1) if binned.n_cells <= MAX_CELLS else 1
        self._n_threads = _count_side_by_side(thread_count(settings[0].num_threads), len(settings), room)
        self.n_at_once = min(room, backend.pick(cpu=MODELS_PER_THREAD * self._n_threads, gpu=GPU_MODELS))
        self._batches: list[Batch] = []
        self._alone: WeakSet[GBDT] = WeakSet()

    def backend_for(self, params: Params) -> Backend:
        """Under `auto`, the work of all models decides. On the CPU each gets its share of the threads."""
        backend = select_backend(params, self._work, self._home)
        return with_threads(backend, max(thread_count(params.num_threads) // self._n_threads, 1))

    def update(self, trainers: Sequence[GBDT]) -> None:
        """Add a round to each. A trainer that is no longer among them has given up its place."""
        on_cpu = [trainer for trainer in trainers if trainer.backend.device_type == "cpu"]
        on_gpu = [trainer for trainer in trainers if trainer.backend.device_type != "cpu"]
        run_tasks(self._n_threads, len(on_cpu), lambda task: self._update_and_measure(on_cpu[task]))
        self._seat(on_gpu)
        commits = []  # One batch's trees are read while the next one's are still on their way.
        for batch in list(self._batches):
            try:
                commits.append(batch.advance())
            except BuildError:  # Alone, each falls back to the CPU if it may.
                self._batches.remove(batch)
                self._alone.update(seat.trainer for seat in batch.seats)
        for commit in commits:
            commit()
        for trainer in on_gpu:
            if trainer in self._alone:
                trainer.update()

    def _update_and_measure(self, trainer: GBDT) -> None:
        trainer.update()
        indices = range(not self._measures_training, len(trainer.sets))
        trainer.measured = {index: trainer.evaluate(index) for index in indices}

    def _seat(self, trainers: list[GBDT]) -> None:
        present = set(trainers)
        are_stale = [self._vacate(batch, present) for batch in self._batches]
        wanting = [trainer for trainer in trainers if trainer not in self._alone]
        if not any(are_stale) and len(wanting) == sum(len(batch.seats) for batch in self._batches):
            return
        self._batches = []  # Frees their memory first.
        groups: dict[Hashable, list[GBDT]] = defaultdict(list)
        for trainer in wanting:
            groups[batch_key(trainer) or trainer].append(trainer)
        for group in groups.values():
            group.sort(key=lambda own: _leaves(own.params, own.sets[0].binned))  # Like trees take like steps.
            n_batches = -(-len(group) // min(self.n_at_once, BATCH_MODELS))
            for part in (
                group[k * len(group) // n_batches : (k + 1) * len(group) // n_batches] for k in range(n_batches)
            ):
                if len(part) > 1:
                    self._batches.append(Batch(part, self._measures_training))
                else:
                    self._alone.update(part)

    def _vacate(self, batch: Batch, present: set[GBDT]) -> bool:
        """Free the seats of those that have left, and return whether the batch has to be rebuilt."""
        changed = [seat.trainer for seat in batch.seats if seat.trainer.measured is None]
        self._alone.update(changed)  # A callback that has changed its model once is likely to do so again.
        batch.seats = [seat for seat in batch.seats if seat.trainer in present]
        return bool(changed) or len(batch.seats) <= LEAST_FILL * batch.size


def _leaves(params: Params, binned: BinnedSet) -> int:
    return min(params.num_leaves, binned.n_rows, 1 << min(params.max_depth, 30) if params.max_depth > 0 else 1 << 30)


def _count_side_by_side(n_threads: int, n_models: int, room: int) -> int:
    """Return the most models to run at a time that keep enough of the threads busy."""
    counts = range(1, min(n_threads, n_models, room) + 1)
    return max(k for k in counts if n_models * (n_threads // k) >= LEAST_USE * -(-n_models // k) * n_threads)
