"""A stable merge sort within segments, and running totals. Segment s is the range starts[s] to starts[s + 1]."""

from __future__ import annotations

from emberboost.formulas.language import Array, bits_of, device_function, f64, float_from_bits, i32, i64, kernel, u64

SIGN_BIT = 2**63
FIRST_RUN = 32


@device_function
def order_key(value: f64) -> u64:
    """An integer that orders as the value does. Both zeros get one key, and NaN the least."""
    bits = bits_of(value + 0.0)
    key = ~bits if value < 0.0 else bits | u64(SIGN_BIT)
    return key if value == value else u64(0)


@device_function
def key_value(key: u64) -> f64:
    return float_from_bits(key ^ u64(SIGN_BIT) if key >= u64(SIGN_BIT) else ~key)


@kernel
def find_segments(i: i64, starts: Array[i64], n_segments: i64, segment_of: Array[i32]) -> None:
    low, high = 0, n_segments - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if starts[middle] <= i:
            low = middle
        else:
            high = middle - 1
    segment_of[i] = low


@kernel
def sort_first_runs(
    i: i64, values: Array[f64], starts: Array[i64], segment_of: Array[i32], keys: Array[u64], items: Array[i32]
) -> None:
    """Place an item in its run of FIRST_RUN by counting those that go before it. High values get low keys."""
    segment = i64(segment_of[i])
    start = i - ((i - starts[segment]) & (FIRST_RUN - 1))
    key = order_key(values[i])
    place = start
    for other in range(start, min(start + FIRST_RUN, starts[segment + 1])):
        other_key = order_key(values[other])
        place += i64(other_key > key) + (i64(other_key == key) & i64(other < i))
    keys[place] = ~key
    items[place] = i


@kernel
def merge_runs(
    chunk: i64,
    span: i64,
    n: i64,
    width: i64,
    starts: Array[i64],
    segment_of: Array[i32],
    keys: Array[u64],
    items: Array[i32],
    merged_keys: Array[u64],
    merged_items: Array[i32],
) -> None:
    """Write `span` places of the result of merging each pair of sorted runs, whose width is a power of two."""
    place = chunk * span
    end = min(place + span, n)
    while place < end:
        segment = i64(segment_of[place])
        done = (place - starts[segment]) & (2 * width - 1)
        left = place - done
        right = min(left + width, starts[segment + 1])
        beyond = min(right + width, starts[segment + 1])
        # Find how many of the `done` places before this one the left run fills.
        low, high = max(0, done - (beyond - right)), min(done, right - left)
        while low < high:
            middle = (low + high) >> 1
            if keys[left + middle] <= keys[right + done - 1 - middle]:
                low = middle + 1
            else:
                high = middle
        a, b, stop = left + low, right + done - low, min(beyond, end)
        while place < stop and a < right and b < beyond:
            from_right = i64(keys[b] < keys[a])
            source = a + ((b - a) & -from_right)  # No branch: it could not be predicted.
            merged_keys[place] = keys[source]
            merged_items[place] = items[source]
            a += 1 - from_right
            b += from_right
            place += 1
        offset = (a if a < right else b) - place
        for rest in range(place, stop):
            merged_keys[rest] = keys[rest + offset]
            merged_items[rest] = items[rest + offset]
        place = stop


@kernel
def total_chunks(chunk: i64, span: i64, n: i64, values: Array[i64], totals: Array[i64]) -> None:
    total = 0
    for i in range(chunk * span, min(chunk * span + span, n)):
        total += values[i]
    totals[chunk] = total


@kernel
def run_through_chunks(chunk: i64, span: i64, n: i64, values: Array[i64], totals_before: Array[i64]) -> None:
    total = totals_before[chunk] if chunk > 0 else 0
    for i in range(chunk * span, min(chunk * span + span, n)):
        value = values[i]
        values[i] = total
        total += value
