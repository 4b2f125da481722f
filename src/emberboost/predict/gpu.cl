// Add up each row's leaf values.
// In:   the fields of a Matrix; a CompactForest (compact.py), with Key as wide as Real.
// Out:  scores[row, output], the sum over the rounds in their order, divided by `divisor`.
// Grid: one thread for each row, in groups of THREADS; n_slots * THREADS keys of local memory.
// Why:  a thread's keys lie in a local-memory bank of its own, whichever slots it reads. It walks several trees at once
//       so that their node loads overlap.
#define TREES_AT_ONCE 4

typedef struct __attribute__((aligned(2 * KEY_BYTES))) { Key threshold; u32 test_and_child; } Node;

KERNEL void GROUP_OF(THREADS, 1) score_rows(
    GLOBAL const Real *RESTRICT x, i64 n_rows, i64 row_stride, i64 column_stride,
    GLOBAL const Node *RESTRICT nodes, GLOBAL const f64 *RESTRICT values, GLOBAL const i64 *RESTRICT roots,
    GLOBAL const i64 *RESTRICT depths, GLOBAL const i32 *RESTRICT slots, GLOBAL u32 *sets, i32 n_slots,
    i32 n_outputs, i32 first_round, i32 last_round, f64 divisor, GLOBAL f64 *RESTRICT scores) {
    LARGE_LOCAL(Key, all_keys, LOCAL_KEYS);
    LOCAL_POINTER Key *keys = all_keys + LOCAL_ID;
    const i64 row = GLOBAL_ID;
    if (row >= n_rows) return;
    for (i32 slot = 0; slot < n_slots; slot++)
        keys[slot * THREADS] =
            (Key)f_read_key((GLOBAL Real *)x, row * row_stride, column_stride, slots[slot], KEY_BYTES == 4);

    for (i32 output = 0; output < n_outputs; output++) {
        f64 sum = 0.0;
        for (i32 round = first_round; round < last_round; round += TREES_AT_ONCE) {
            u32 root[TREES_AT_ONCE], at[TREES_AT_ONCE];
            i32 depth = 0;
            UNROLL for (i32 t = 0; t < TREES_AT_ONCE; t++) {
                const i32 tree = (round + t < last_round ? round + t : round) * n_outputs + output;
                at[t] = root[t] = (u32)roots[tree];
                depth = (i32)depths[tree] > depth ? (i32)depths[tree] : depth;
            }
            for (bool has_moved = true; has_moved && depth > 0; depth--) {
                has_moved = false;
                UNROLL for (i32 t = 0; t < TREES_AT_ONCE; t++) {
                    const Node node = nodes[at[t]];
                    const u32 test = node.test_and_child & 0xFFFF;
                    const Key key = keys[(test >> SLOT_SHIFT) * THREADS];
                    const bool right = HAS_SETS ? f_goes_right(key, node.threshold, test, sets) : key > node.threshold;
                    const u32 next = root[t] + (node.test_and_child >> 16) + right;
                    has_moved |= next != at[t];
                    at[t] = next;
                }
            }
            UNROLL for (i32 t = 0; t < TREES_AT_ONCE; t++)
                if (round + t < last_round) sum += values[at[t]];
        }
        scores[row * n_outputs + output] = sum / divisor;
    }
}
