// Bitonic sort of columns whose size is a power of two, NaNs last.
// A step of the network for runs of `run` values exchanges the pairs that lie `distance` apart.

FUNCTION bool out_of_order(Real first, Real second, i64 place, i64 run, i64 column_size) {
    const bool falls = (place & run & (column_size - 1)) != 0;
    const Real low = falls ? second : first, high = falls ? first : second;
    return !(low <= high) && high == high;
}

// All steps of runs first_run to last_run whose pairs lie within `size` values.
// Grid: one group for each `size` values, at most SORT_CAPACITY.
KERNEL void GROUP_OF(1024, 1) sort_near(GLOBAL Real *values, i64 size, i64 first_run, i64 last_run, i64 column_size) {
    LOCAL Real held[SORT_CAPACITY];
    const i64 start = GROUP_ID * size;
    for (int i = LOCAL_ID; i < size; i += LOCAL_SIZE) held[i] = values[start + i];
    BARRIER();
    for (i64 run = first_run; run <= last_run; run *= 2) {
        for (int distance = (int)min_i64(run, size) / 2; distance > 0; distance /= 2) {
            for (int pair = LOCAL_ID; pair < (int)size / 2; pair += LOCAL_SIZE) {
                const int i = 2 * pair - (pair & (distance - 1));
                const Real first = held[i], second = held[i + distance];
                if (out_of_order(first, second, start + i, run, column_size)) {
                    held[i] = second;
                    held[i + distance] = first;
                }
            }
            BARRIER();
        }
    }
    for (int i = LOCAL_ID; i < size; i += LOCAL_SIZE) values[start + i] = held[i];
}

// One step. Grid: any size; threads stride over the pairs.
KERNEL void sort_far(GLOBAL Real *values, i64 n_pairs, i64 run, i64 distance, i64 column_size) {
    for (i64 pair = GLOBAL_ID; pair < n_pairs; pair += GLOBAL_SIZE) {
        const i64 i = 2 * pair - (pair & (distance - 1));
        const Real first = values[i], second = values[i + distance];
        if (out_of_order(first, second, i, run, column_size)) {
            values[i] = second;
            values[i + distance] = first;
        }
    }
}
