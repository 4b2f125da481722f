"""XGBoost's LambdaMART, which weighs a pair by what swapping it does to NDCG, to MAP, or not at all."""

from __future__ import annotations

from emberboost.formulas.language import Array, Record, device_function, f64, i32, i64, kernel, larger
from emberboost.numerics.sorting import MAX_ITEMS
from emberboost.objectives.classification import XGBOOST_LEAST_HESSIAN
from emberboost.objectives.entry import OBJECTIVES, Entry
from emberboost.objectives.queries import DEFAULT_GAINS, LABELS_AS_GAINS
from emberboost.objectives.ranking import LambdaRank
from emberboost.objectives.ranking_kernels import Contender, Pull, upset_chance
from emberboost.params import Params
from emberboost.runtime import Buffer

NDCG, MAP, PAIRWISE = range(3)
KINDS = {"rank:ndcg": NDCG, "rank:map": MAP, "rank:pairwise": PAIRWISE}
TOP_ROWS = 32  # The default for lambdarank_num_pair_per_sample under `topk`.


class Standing(Record):
    """What a place's pairs need to know of the rest of its query."""

    hits: f64  # Relevant rows down to here.
    reciprocals: f64  # The sum of 1 / rank over those.
    draws: f64  # How often this row would draw a given partner.


def ndcg_gains(params: Params) -> tuple[float, ...]:
    return (*DEFAULT_GAINS, 2.0**31 - 1) if params.ndcg_exp_gain else LABELS_AS_GAINS


@kernel
def find_standings(
    query: i64, starts: Array[i64], contenders: Array[Contender], n_draws: f64, standings: Array[Standing]
) -> None:
    start, stop = starts[query], starts[query + 1]
    hits, reciprocals = 0.0, 0.0
    for place in range(start, stop):
        gain, n_partners = contenders[place].gain, 0
        hits, reciprocals = hits + gain, reciprocals + gain / f64(place - start + 1)
        for other in range(start, stop if n_draws > 0.0 else start):
            n_partners += i64(contenders[other].gain != gain)
        standing = standings[place]
        standing.hits, standing.reciprocals, standing.draws = hits, reciprocals, n_draws / f64(max(n_partners, 1))


@device_function
def precision_at_stake(standings: Array[Standing], start: i64, upper: i64, lower: i64, upper_gain: f64) -> f64:
    """How much the sum of precisions changes when a relevant and an irrelevant row at these ranks trade places."""
    above, below = standings[start + upper], standings[start + lower]
    between = standings[start + lower - 1].reciprocals - above.reciprocals
    return abs((above.hits + 1.0 - upper_gain) / f64(upper + 1) - below.hits / f64(lower + 1) + between)


@kernel
def sum_swaps(
    place: i64,
    starts: Array[i64],
    query_of: Array[i32],
    contenders: Array[Contender],
    standings: Array[Standing],
    discounts: Array[f64],
    ideals: Array[f64],
    truncation: i64,
    kind: i64,
    is_sampled: bool,
    by_distance: bool,
    pulls: Array[Pull],
) -> None:
    """Sum one row's side of its pairs. Pairs that XGBoost would sample count by how often it would draw them."""
    query = i64(query_of[place])
    start, stop = starts[query], starts[query + 1]
    own, own_rank = contenders[place], place - start
    is_spread = by_distance and contenders[start].score != contenders[stop - 1].score
    gradient, hessian, size = 0.0, 0.0, 0.0
    for rank in range(stop - start if own_rank < truncation else truncation):
        other = contenders[start + rank]
        gap = own.gain - other.gain
        if gap == 0.0:
            continue
        stake = 1.0
        if kind == NDCG:
            stake = abs(gap * (discounts[own_rank] - discounts[rank])) / ideals[query]
        elif kind == MAP:
            upper, lower = min(rank, own_rank), max(rank, own_rank)
            stake = precision_at_stake(standings, start, upper, lower, contenders[start + upper].gain)
            stake /= standings[stop - 1].hits
        if is_spread:
            stake /= 0.01 + abs(own.score - other.score)
        if is_sampled:
            stake *= standings[place].draws + standings[start + rank].draws
        upset = upset_chance(own.score, own.odds, other.score, other.odds, gap, 1.0)
        gradient -= stake * upset if gap > 0.0 else -stake * upset
        size += stake * upset
        hessian += 2.0 * stake * larger(upset * (1.0 - upset), XGBOOST_LEAST_HESSIAN)
    pulls[place].gradient, pulls[place].hessian, pulls[place].size = gradient, hessian, size


class LambdaMart(LambdaRank):
    def prepare(self) -> None:
        self._kind, self._is_sampled = KINDS[self.objective.name], self.params.lambdarank_pair_method == "mean"
        super().prepare()
        self._standings = self.backend.empty(self.targets.n_rows, Standing.dtype)

    def gains(self) -> tuple[float, ...] | None:
        return {NDCG: ndcg_gains(self.params), MAP: None, PAIRWISE: LABELS_AS_GAINS}[self._kind]

    def truncation(self) -> int:
        return MAX_ITEMS if self._is_sampled else self.params.lambdarank_num_pair_per_sample or TOP_ROWS

    def fill_pulls(self, contenders: Buffer, pulls: Buffer) -> bool:
        run, queries, params = self.backend.map, self._queries, self.params
        # Normalising divides by the number of draws, where they are sampled.
        n_draws = float(self._is_sampled and (params.lambdarank_norm or params.lambdarank_num_pair_per_sample or 1))
        if self._kind == MAP or self._is_sampled:
            cost = queries.mean_size ** (1 + self._is_sampled)
            run(find_standings, queries.n_queries, queries.starts, contenders, n_draws, self._standings, cost=cost)
        rows = (queries.starts, queries.query_of, contenders, self._standings, queries.discounts, queries.ideals)
        rules = (self._truncation, self._kind, self._is_sampled, params.lambdarank_score_normalization)
        run(sum_swaps, self.targets.n_rows, *rows, *rules, pulls, cost=2 * min(queries.mean_size, self._truncation))
        return params.lambdarank_norm and not self._is_sampled


OBJECTIVES.update(dict.fromkeys(KINDS, Entry(bound=LambdaMart, line=lambda params: "lambdarank", takes_columns=False)))
