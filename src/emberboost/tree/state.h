// The arrays that a batch of trees grows in. Every growth kernel takes them all, and views one tree's share.

#define GROWTH_PARAMETERS                                                                                             \
    GLOBAL TreeParams *rules, GLOBAL Feature *features, GLOBAL u8 *planes, i64 n_rows, GLOBAL u8 *in_bag, i64 first_tree, \
    GLOBAL TreeState *all_growths, GLOBAL float2 *all_gradients, GLOBAL Code *all_node_of_row, GLOBAL Node *all_nodes,   \
    GLOBAL i64 *all_steps, GLOBAL u32 *all_bitsets, GLOBAL i64 *all_censuses, GLOBAL i32 *all_heaps,                  \
    GLOBAL Child *all_children, GLOBAL u32 *all_cursors, GLOBAL u32 *all_lists, GLOBAL i64 *all_pools,                \
    GLOBAL Candidate *all_candidates, GLOBAL i32 *all_orders, GLOBAL u8 *all_splittable,                              \
    GLOBAL u8 *all_tree_features, GLOBAL u8 *all_node_features

typedef struct {
    GLOBAL TreeState *growth;
    GLOBAL float2 *gradients;     // [row]: gradient and hessian.
    GLOBAL Code *node_of_row;
    GLOBAL Node *nodes;
    GLOBAL i64 *steps;            // [node]: 0 unless it is expanded.
    GLOBAL u32 *bitsets;          // [node, word]
    GLOBAL i64 *census;
    GLOBAL i32 *heap;
    GLOBAL Child *children;
    GLOBAL u32 *cursors;          // [child]: rows listed so far.
    GLOBAL u32 *list;
    GLOBAL i64 *pool;             // [slot, plane, cell]
    GLOBAL Candidate *candidates; // [child, feature]
    GLOBAL i32 *orders;           // [child, categorical feature, end, place]
    GLOBAL u8 *splittable;        // [node, feature]
    GLOBAL u8 *tree_features;
    GLOBAL u8 *node_features;     // [child, feature]
} Tree;

#define MAX_CHILDREN (2 * rules->max_expansions)
#define SLOT_WORDS (3 * rules->n_cells)
#define ORDER_SIZE (2 * rules->n_categorical * rules->max_categories)

// Declares `tree`, the t-th of the batch. The first six arrays outlive the batch and hold every tree of the round.
#define VIEW_TREE(t)                                                                                                  \
    const i64 in_batch = (t), in_round = first_tree + in_batch;                                                       \
    const Tree tree = {all_growths + in_round,                                                                        \
                       all_gradients + in_round * n_rows,                                                             \
                       all_node_of_row + in_round * n_rows,                                                           \
                       all_nodes + in_round * rules->node_capacity,                                                   \
                       all_steps + in_round * rules->node_capacity,                                                   \
                       all_bitsets + in_round * rules->node_capacity * rules->n_bitset_words,                         \
                       all_censuses + in_batch * CENSUS_SIZE,                                                         \
                       all_heaps + in_batch * rules->max_leaves,                                                      \
                       all_children + in_batch * MAX_CHILDREN,                                                        \
                       all_cursors + in_batch * MAX_CHILDREN,                                                         \
                       all_lists + in_batch * (n_rows + MAX_CHILDREN * FLUSH_COST),                                   \
                       all_pools + in_batch * rules->n_slots * SLOT_WORDS,                                            \
                       all_candidates + in_batch * MAX_CHILDREN * rules->n_features,                                  \
                       all_orders + in_batch * MAX_CHILDREN * ORDER_SIZE,                                             \
                       all_splittable + in_batch * rules->node_capacity * rules->n_features,                          \
                       all_tree_features + in_batch * rules->n_features,                                              \
                       all_node_features + in_batch * MAX_CHILDREN * rules->n_features}

// PoCL 3 miscompiles some barriers that a whole group may skip. So the plan's loops run at least once, and its early
// exit, which only saves time, is left out of OpenCL.
#ifdef __OPENCL_VERSION__
#define MAY_RETURN_IF(condition)
#else
#define MAY_RETURN_IF(condition) if (condition) return
#endif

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
