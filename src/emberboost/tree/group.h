// What the growth kernels share. Each takes a Batch (state.py), and a row of its grid works on one tree.
#define BATCH PARAMETERS_Batch(batch)
#define VIEW_TREE        \
    UNPACK_Batch(batch); \
    const Tree tree = f_tree_of(batch, GROUP_ID_Y)

// PoCL 3 miscompiles some barriers that a whole group may skip. So the plan's loops run at least once, and its early
// exits, which only save time, are left out of OpenCL.
#ifdef __OPENCL_VERSION__
#define MAY_RETURN_IF(condition)
#define MAY_BREAK_IF(condition)
#else
#define MAY_RETURN_IF(condition) if (condition) return
#define MAY_BREAK_IF(condition) if (condition) break
#endif

FUNCTION GLOBAL i64 *packed_splits_of(const Tree *tree) {
    return tree->batch.tables.packed_splits + (tree->batch.first_tree + tree->place) * tree->batch.tables.capacity;
}

FUNCTION GLOBAL i64 *histogram_of(const Tree *tree, i64 slot) { return f_planar_cells(*tree, slot, 0, 1).gradients; }

// Return the sum of `value` over the threads before this one, and the group's sum in `total`. Groups are of THREADS.
FUNCTION i64 sum_before(i64 value, LOCAL_POINTER i64 *scratch, i64 *total) {
    const int lane = LOCAL_ID % 16, row = LOCAL_ID / 16;
    scratch[LOCAL_ID] = value;
    BARRIER();
    i64 before = 0, all = 0;
    for (int i = 0; i < 15; i++) before += i < lane ? scratch[16 * row + i] : 0;
    if (lane == 15) scratch[THREADS + row] = before + value;
    BARRIER();
    for (int i = 0; i < THREADS / 16; i++) {
        before += i < row ? scratch[THREADS + i] : 0;
        all += scratch[THREADS + i];
    }
    BARRIER();
    *total = all;
    return before;
}
#define SUM_SCRATCH (THREADS + THREADS / 16)
