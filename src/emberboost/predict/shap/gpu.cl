// Run one part's steps (kernels.py) for each row.
// In:   keys[slot, row]; a ShapPlan (plan.py) with POINTS points.
// Out:  parts[part, column, row], zeroed by the caller.
// Grid: x covers the rows in groups of THREADS; y is the part.
// Why:  all threads take the same steps, so none waits for another. V stays in registers. A thread's saved vectors and
//       states are in local memory if LOCAL_STACK, and else in `spill`; its credits too if LOCAL_CREDITS.
typedef struct __attribute__((aligned(16))) { Step step; } AlignedStep;  // Read with two vector loads.

#define EACH_POINT UNROLL for (i32 q = 0; q < POINTS; q++)
#define ENTRY(vector) table[(vector) * N_STATES * POINTS + q]

KERNEL void explain_parts(
    GLOBAL const u64 *RESTRICT keys, i64 n_rows, GLOBAL const AlignedStep *RESTRICT steps,
    GLOBAL const i64 *RESTRICT part_starts, GLOBAL const f64 *RESTRICT tables, GLOBAL u32 *sets, i32 n_levels,
    i32 n_columns, GLOBAL f64 *spill, GLOBAL f64 *parts) {
    LARGE_LOCAL(f64, memory, LOCAL_WORDS);
    const i64 row = GLOBAL_ID;
    if (row >= n_rows) return;
    // A group's stack: saved[level, point, thread], which the last level does not need, then states[level, thread].
    const i64 saved_words = (i64)(n_levels - 1) * POINTS * THREADS;
    const i64 stack_words = saved_words + (i64)n_levels * THREADS / 8;
#if LOCAL_STACK
    LOCAL_POINTER f64 *saved = memory + LOCAL_ID;
    LOCAL_POINTER u8 *states = (LOCAL_POINTER u8 *)(memory + saved_words) + LOCAL_ID;
#else
    GLOBAL f64 *stack = spill + ((i64)GROUP_ID_Y * N_GROUPS + GROUP_ID) * stack_words;
    GLOBAL f64 *saved = stack + LOCAL_ID;
    GLOBAL u8 *states = (GLOBAL u8 *)(stack + saved_words) + LOCAL_ID;
#endif
    GLOBAL f64 *out = parts + (i64)GROUP_ID_Y * n_columns * n_rows + row;
#if LOCAL_CREDITS
    LOCAL_POINTER f64 *credits = memory + stack_words + LOCAL_ID;
    for (i32 column = 0; column < n_columns; column++) credits[column * THREADS] = 0.0;
#define CREDIT credits[step.column * THREADS]
#else
#define CREDIT out[step.column * n_rows]
#endif

    f64 v[POINTS];
    EACH_POINT v[q] = 1.0;
    const i32 stop = (i32)part_starts[GROUP_ID_Y + 1];
    i32 index = (i32)part_starts[GROUP_ID_Y];
    // Steps are read two ahead and keys one ahead, so that neither load is waited for.
    AlignedStep next = steps[index], after_next = steps[index + 1];
    u64 next_key = keys[next.step.slot * n_rows + row];
    for (; index < stop; index++) {
        const Step step = next.step;
        const u64 key = next_key;
        next = after_next;
        after_next = steps[index + 2];
        if (next.step.kind <= PAIR) next_key = keys[next.step.slot * n_rows + row];

        const i32 top = step.level * (POINTS * THREADS);
        if (step.kind <= PAIR) {
            i32 state = f_goes_right(key, step.threshold, step.flags, sets);
            if (step.earlier >= 0 && states[(step.earlier >> 1) * THREADS] != (step.earlier & 1)) state = STRAYED;
            GLOBAL const f64 *table = tables + step.table + state * POINTS;
            if (step.level == 0) { EACH_POINT v[q] = 1.0; }
            if (step.kind == FORK) {
                states[step.level * THREADS] = state;
                EACH_POINT {
                    saved[top + q * THREADS] = v[q];
                    v[q] *= ENTRY(LEFT_RATIO);
                }
            } else {
                f64 credit = CREDIT;
                EACH_POINT {
                    credit += v[q] * ENTRY(PAIR_SLOPE);
                    v[q] *= ENTRY(PAIR_RATIO);
                }
                CREDIT = credit;
            }
        } else {
            GLOBAL const f64 *table = tables + step.table + states[step.level * THREADS] * POINTS;
            f64 credit = CREDIT;
            if (step.kind == SWITCH) {
                EACH_POINT {
                    const f64 held = saved[top + q * THREADS];
                    credit += v[q] * ENTRY(LEFT_SLOPE);
                    saved[top + q * THREADS] = v[q];
                    v[q] = held * ENTRY(RIGHT_RATIO);
                }
            } else {
                EACH_POINT {
                    credit += v[q] * ENTRY(RIGHT_SLOPE);
                    v[q] += saved[top + q * THREADS];
                }
            }
            CREDIT = credit;
        }
    }
#if LOCAL_CREDITS
    for (i32 column = 0; column < n_columns; column++) out[column * n_rows] = credits[column * THREADS];
#endif
}
