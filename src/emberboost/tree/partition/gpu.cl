#define NOT_LISTED (2 * MAX_EXPANSIONS)  // Other rows count for spare children from here on, which saves a branch.

FUNCTION bool is_unpacked(u32 split) { return (split & (IN_FULL | BY_BITSET << 8)) == IN_FULL; }

// Move the rows of this step's expanded nodes to their children, list the rows of the children that are built from
// rows, and clear those of their histograms that several groups will add to.
// In:   packed splits; the tasks' places in the list; cursors, zero.
// Out:  node_of_row; the list, in nearly rising order; cursors, each child's rows. Only those if `only_count`.
// Why:  rows stay where they are, so this streams 2 bytes a row and the score update needs no scatter.
FUNCTION void route(const Tree tree, GLOBAL Code *all_node_of_row, GLOBAL u32 *all_cursors, i64 max_owned_rows,
                    bool only_count, const int n_own, const bool has_bitsets, const bool has_unpacked,
                    LOCAL_POINTER u32 *counts, LOCAL_POINTER i64 *places) {
    const Batch batch = tree.batch;
    GLOBAL Code *node_of_row = rows_nodes_of(&tree, all_node_of_row);
    const i64 list_start = f_row_list_of(tree) - batch.row_lists;
    GLOBAL u32 *cursors = all_cursors + tree.place * batch.sizes.max_tasks;
    GLOBAL const i64 *packed_splits = packed_splits_of(&tree);
    GLOBAL const u8 *in_bag = batch.in_bag + tree.params->bag_start;
    const int n_children = tree.state->n_children, first_child = tree.state->first_child;
    const u32 n_rows = (u32)batch.columns.n_rows, n_words = (u32)batch.tables.n_words;
    const i64 root = packed_splits - batch.tables.packed_splits;
    const bool has_bag = tree.params->has_bag;
    const u32 span = THREADS * n_own, end = tree.place == f_first_output(tree) ? n_rows : 0;
    places[LOCAL_ID] = touch_tree(&tree) ^ touch(packed_splits, min_i64(batch.tables.capacity, 1024) * 8);
    if (tree.state->is_done) return;
    for (int child = LOCAL_ID; child < n_children; child += THREADS) counts[child] = 0;
    if (LOCAL_ID < 32) counts[NOT_LISTED + LOCAL_ID] = 0;
    BARRIER();

    for (u32 start = GROUP_ID * span; start < end; start += N_GROUPS * span) {
        const u32 first = start + LOCAL_ID;
        const int n_left = (int)min_i64((i64)end - first, span);
        GLOBAL Code *own_nodes = node_of_row + first;
        GLOBAL const u8 *own_bins = batch.columns.bins + first, *own_bag = in_bag + first;
        // Each loop issues all its loads before the next needs one.
        u32 at[ROUTED_ROWS], bins[ROUTED_ROWS], bagged = ~0u;
        i64 splits[ROUTED_ROWS];
        UNROLL for (int k = 0; k < n_own; k++) at[k] = k * THREADS < n_left ? own_nodes[k * THREADS] : 0;
        if (has_bag) {
            UNROLL for (int k = 0; k < n_own; k++) bins[k] = k * THREADS < n_left ? own_bag[k * THREADS] : 0;
            UNROLL for (int k = 0; k < n_own; k++) bagged ^= (u32)(bins[k] == 0) << k;
        }
        UNROLL for (int k = 0; k < n_own; k++) splits[k] = k * THREADS < n_left ? packed_splits[at[k]] : 0;
        UNROLL for (int k = 0; k < n_own; k++) {
            const u32 low = (u32)splits[k];  // Not 0 for a split, as a left child is odd.
            GLOBAL const u8 *plane = own_bins + (u64)(u32)(splits[k] >> PLANE_SHIFT) * n_rows;
            bins[k] = low && !(has_unpacked && is_unpacked(low)) ? plane[k * THREADS] : 0;
        }
        if (has_bitsets) {
            GLOBAL const u32 *bitsets = batch.tables.bitsets + root * n_words;
            UNROLL for (int k = 0; k < n_own; k++) {
                if (has_unpacked && is_unpacked((u32)splits[k]))
                    at[k] = (u32)f_side_in_full(batch.tables, batch.columns, root + at[k], first + k * THREADS) - 1;
                else at[k] = splits[k] & IN_FULL ? bitsets[(u64)at[k] * n_words + bins[k] / 32] : 0;
            }
        }
        UNROLL for (int k = 0; k < n_own; k++) {
            const u32 low = (u32)splits[k];
            const u32 packed_side = (bins[k] > (low & 255)) != (bins[k] == (low >> 8 & 511));  // In 32 bits.
            const u32 side = has_bitsets && low & IN_FULL ? ~at[k] >> bins[k] % 32 & 1 : packed_side;
            const u32 node = (u32)f_left_child_of(splits[k]) + side;
            if ((low != 0) & !only_count) own_nodes[k * THREADS] = (Code)node;
            // From here on: the child whose list the row joins, and its rank in this group's part of that.
            at[k] = low >> side & (bagged >> k & 1 ? LISTS_LEFT : 0) ? node - first_child : NOT_LISTED + LOCAL_ID % 32;
        }
        UNROLL for (int k = 0; k < n_own; k++) bins[k] = ATOMIC_ADD_32(&counts[at[k]], 1u);
        BARRIER();
        _Pragma("unroll 1") for (int child = LOCAL_ID; child < n_children; child += THREADS) {
            if (!counts[child]) continue;
            places[child] = list_start + tree.tasks[child].list_start + ATOMIC_ADD_32(&cursors[child], counts[child]);
            counts[child] = 0;
        }
        BARRIER();
        UNROLL for (int k = 0; k < n_own; k++)
            if ((at[k] < NOT_LISTED) & !only_count) batch.row_lists[places[at[k]] + bins[k]] = first + k * THREADS;
    }

    // Teams take pieces of the histograms from the far end, as the first groups may be the only ones with rows.
    const u32 n_pieces = (u32)((PLANAR_WORDS * batch.sizes.n_cells + CLEARED_WORDS - 1) / CLEARED_WORDS);
    const u32 n_teams = N_GROUPS * (THREADS / 32), team = n_teams - 1 - (u32)GLOBAL_ID / 32;
    for (u32 job = team; job < n_children * n_pieces; job += n_teams) {
        GLOBAL Task *task = tree.tasks + job / n_pieces;
        if (task->list_end - task->list_start <= FLUSH_COST + max_owned_rows) continue;
        const i64 start = (i64)(job % n_pieces) * CLEARED_WORDS;
        const i64 n_cleared = (2 + f_has_hessians_apart(tree, tree.nodes + task->node)) * batch.sizes.n_cells - start;
        GLOBAL i64 *words = histogram_of(&tree, task->slot) + start;
        const int stop = (int)min_i64(max_i64(n_cleared, 0), CLEARED_WORDS);
        for (int i = LOCAL_ID % 32; i < stop; i += 32) words[i] = 0;
    }
}

// A thread routes `n_own` rows at a time. The kernels for some kinds of split take half the instructions.
// Grid: any size by trees.
#define ROUTE(n_own, has_bitsets, has_unpacked) \
    VIEW_TREE;                                  \
    LOCAL u32 counts[NOT_LISTED + 32];          \
    LOCAL i64 places[NOT_LISTED];               \
    route(tree, node_of_row, cursors, max_owned_rows, only_count, n_own, has_bitsets, has_unpacked, counts, places)
#define ROUTING BATCH, GLOBAL Code *node_of_row, GLOBAL u32 *cursors, i64 max_owned_rows, u8 only_count

KERNEL void GROUP_OF(THREADS, 4) route_by_thresholds(ROUTING) { ROUTE(ROUTED_ROWS, false, false); }

KERNEL void GROUP_OF(THREADS, 4) route_by_bytes(ROUTING) { ROUTE(ROUTED_ROWS, true, false); }

// This one also suits tables that are too small to fill the device.
KERNEL void GROUP_OF(THREADS, 4) route_rows(ROUTING) { ROUTE(FEW_ROUTED_ROWS, true, true); }
