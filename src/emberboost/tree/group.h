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
#define MAY_CONTINUE_IF(condition)
#else
#define MAY_RETURN_IF(condition) if (condition) return
#define MAY_BREAK_IF(condition) if (condition) break
#define MAY_CONTINUE_IF(condition) if (condition) continue
#endif

FUNCTION GLOBAL i64 *packed_splits_of(const Tree *tree) {
    return tree->batch.tables.packed_splits + (tree->batch.first_tree + tree->place) * tree->batch.tables.capacity;
}

FUNCTION GLOBAL i64 *histogram_of(const Tree *tree, i64 slot) {
    return tree->batch.pool + PLANAR_WORDS * f_slot_start(*tree, slot);
}

// A small step is a chain of dependent reads, each of which would miss the nearest cache. So kernels first have each
// thread touch one 32-byte sector of what they will need, and store the result in local memory to keep the loads.
FUNCTION i32 touch(GLOBAL const void *start, i64 n_bytes) {
    return 32 * LOCAL_ID < n_bytes ? ((GLOBAL const i32 *)start)[8 * LOCAL_ID] : 0;
}

FUNCTION i32 touch_tree(const Tree *tree) {
    return touch(tree->params, sizeof(TreeParams)) ^ touch(tree->state, sizeof(TreeState)) ^
           touch(tree->tasks, min_i64(tree->batch.sizes.max_tasks, 32) * sizeof(Task));
}

typedef struct {
    f64 gain;
    i64 rank;  // Among equal gains the lowest wins.
} Offer;

FUNCTION bool beats(Offer a, Offer b) { return (a.gain > b.gain) | ((a.gain == b.gain) & (a.rank < b.rank)); }

// Return the best offer of the threads whose numbers differ only in the bits from `low` to below `high`.
// In:   scratch[2 * THREADS], which needs a barrier before its next use.
FUNCTION Offer best_offer(Offer own, int low, int high, LOCAL_POINTER Offer *scratch) {
    int at = LOCAL_ID;
    do {
        scratch[at] = own;
        BARRIER();
        const Offer other = scratch[at ^ (low & (high - 1))];
        if (beats(other, own)) own = other;
        at ^= THREADS;
    } while ((low *= 2) < high);
    return own;
}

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
