"""LambdaRank's pairs on the CPU: each is worked out once, in a vector loop, and counted for both of its rows."""

from __future__ import annotations

from emberboost.formulas.language import Array, f64, i32, i64, kernel
from emberboost.objectives.ranking_kernels import LEAST_ODDS, Contender, Pull, store_pull, sum_pairs

LONGEST_QUERY = 2056  # Not a power of two, which would put all of a row's fields in one set of the cache.
# Where each field begins in a chunk's scratch. At fixed distances, the compiler can see that they do not overlap.
SCORE, GAIN, ODDS, DISCOUNT, GRADIENT, HESSIAN, SIZE, PUSH, CURVE, SCRATCH = range(0, 10 * LONGEST_QUERY, LONGEST_QUERY)


@kernel
def sum_pairs_of_queries(
    chunk: i64,
    chunk_starts: Array[i64],
    scratch: Array[f64],
    starts: Array[i64],
    query_of: Array[i32],
    contenders: Array[Contender],
    discounts: Array[f64],
    ideals: Array[f64],
    truncation: i64,
    slope: f64,
    normalised: bool,
    pulls: Array[Pull],
) -> None:
    """Do `sum_pairs` for the rows of some queries, with each row's terms added in the same order."""
    own = scratch[chunk * SCRATCH :]
    for query in range(chunk_starts[chunk], chunk_starts[chunk + 1]):
        start, n = starts[query], starts[query + 1] - starts[query]
        if not (0 < n <= LONGEST_QUERY and contenders[start + n - 1].odds >= LEAST_ODDS):
            for place in range(start, start + n):
                sum_pairs(place, starts, query_of, contenders, discounts, ideals, truncation, slope, normalised, pulls)
            continue
        for i in range(n):
            row = contenders[start + i]
            own[SCORE + i], own[GAIN + i], own[ODDS + i], own[DISCOUNT + i] = (
                row.score,
                row.gain,
                row.odds,
                discounts[i],
            )
            own[GRADIENT + i], own[HESSIAN + i], own[SIZE + i] = 0.0, 0.0, 0.0
        by_distance = normalised and own[SCORE] != own[SCORE + n - 1]
        for i in range(min(n, truncation)):
            score, gain, odds, discount = own[SCORE + i], own[GAIN + i], own[ODDS + i], own[DISCOUNT + i]
            for j in range(i + 1, n):
                gap, distance, other_odds = gain - own[GAIN + j], 0.01 + abs(score - own[SCORE + j]), own[ODDS + j]
                stake = gap * abs(discount - own[DISCOUNT + j]) / (distance if by_distance else 1.0)
                upset = (other_odds if gap > 0.0 else odds) / (odds + other_odds)
                push = stake * upset
                curve = abs(push) * (1.0 - upset)
                own[PUSH + j], own[CURVE + j] = push, curve
                own[GRADIENT + j] += push
                own[HESSIAN + j] += curve
                own[SIZE + j] += abs(push)
            gradient, hessian, size = own[GRADIENT + i], own[HESSIAN + i], own[SIZE + i]
            for j in range(i + 1, n):
                gradient, hessian, size = gradient - own[PUSH + j], hessian + own[CURVE + j], size + abs(own[PUSH + j])
            own[GRADIENT + i], own[HESSIAN + i], own[SIZE + i] = gradient, hessian, size
        for i in range(n):
            store_pull(pulls[start + i], own[GRADIENT + i], own[HESSIAN + i], own[SIZE + i], slope, ideals[query])
