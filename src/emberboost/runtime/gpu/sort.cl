// Bitonic sort of columns whose size is a power of two, NaNs last.
// A step of the network for runs of `run` values exchanges the pairs that lie `distance` apart. A thread takes four
// values through two steps at once, which halves the trips to memory.

FUNCTION void exchange(Real *first, Real *second, bool falls) {
    const Real low = falls ? *second : *first, high = falls ? *first : *second, held = *first;
    if (!(low <= high) && high == high) *first = *second, *second = held;
}

// Steps 2 * distance, if the run has it, and distance. Each half of the four may lie in a run of its own.
#define TWO_STEPS(values, i, distance, takes_both, falls, later_falls)                             \
    {                                                                                              \
        Real a = values[i], b = values[i + distance], c = values[i + 2 * distance], d = values[i + 3 * distance]; \
        if (takes_both) exchange(&a, &c, falls), exchange(&b, &d, falls);                          \
        exchange(&a, &b, falls), exchange(&c, &d, later_falls);                                    \
        values[i] = a, values[i + distance] = b, values[i + 2 * distance] = c, values[i + 3 * distance] = d; \
    }

// All steps of runs first_run to last_run whose pairs lie within `size` values.
// Grid: one group for each `size` values, from 4 to SORT_CAPACITY.
KERNEL void GROUP_OF(1024, 1) sort_near(GLOBAL Real *values, i64 size, i64 first_run, i64 last_run, i64 column_size) {
    LOCAL Real held[SORT_CAPACITY];
    const i64 start = GROUP_ID * size;
    const u32 offset = (u32)(start & (column_size - 1));
    for (int i = LOCAL_ID; i < size; i += LOCAL_SIZE) held[i] = values[start + i];
    BARRIER();
    for (i64 run = first_run; run <= last_run; run *= 2) {
        const u32 falling = (u32)(run & (column_size - 1));  // The last run, a whole column, rises.
        for (int next = (int)min_i64(run, size) / 2; next > 0; next /= 4) {
            const int distance = next > 1 ? next / 2 : 1;
            for (int four = LOCAL_ID; four < (int)size / 4; four += LOCAL_SIZE) {
                const int i = 4 * four - 3 * (four & (distance - 1));
                TWO_STEPS(held, i, distance, next > 1, (offset + i) & falling, (offset + i + 2 * distance) & falling)
            }
            BARRIER();
        }
    }
    for (int i = LOCAL_ID; i < size; i += LOCAL_SIZE) values[start + i] = held[i];
}

// Steps 2 * distance and distance. If `sort_near` takes the second again, that changes nothing.
// Grid: any size; threads stride over the values, four at a time.
KERNEL void sort_far(GLOBAL Real *values, i64 n_values, i64 run, i64 distance, i64 column_size) {
    for (i64 four = GLOBAL_ID; four < n_values / 4; four += GLOBAL_SIZE) {
        const i64 i = 4 * four - 3 * (four & (distance - 1));
        const bool falls = (i & run & (column_size - 1)) != 0;
        TWO_STEPS(values, i, distance, true, falls, falls)
    }
}
