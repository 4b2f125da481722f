// Move the rows of this step's expanded nodes to their children, list the rows of the children that are built from
// rows, and clear those of their histograms that several groups will add to.
// In:   packed splits; the tasks' places in the list; cursors, zero.
// Out:  node_of_row; the list, in nearly rising order; cursors, each child's number of rows. Only those if `only_count`.
// Grid: any size by trees.
// Why:  rows stay where they are, so this streams 2 bytes a row and the score update needs no scatter.
KERNEL void GROUP_OF(THREADS, 4) route_rows(BATCH, GLOBAL Code *all_node_of_row, GLOBAL u32 *all_cursors,
                                            i64 max_owned_rows, u8 only_count) {
    VIEW_TREE;
    LOCAL u32 counts[2 * MAX_EXPANSIONS], places[2 * MAX_EXPANSIONS];
    GLOBAL Code *node_of_row = rows_nodes_of(&tree, all_node_of_row);
    GLOBAL u32 *list = f_row_list_of(tree), *cursors = all_cursors + tree.place * batch.sizes.max_tasks;
    GLOBAL const i64 *packed_splits = packed_splits_of(&tree);
    GLOBAL const u8 *in_bag = batch.in_bag + tree.params->bag_start;
    const int n_children = tree.state->n_children, first_child = tree.state->first_child;
    const i64 n_rows = batch.columns.n_rows, root = packed_splits - batch.tables.packed_splits;
    const bool has_bag = tree.params->has_bag;
    if (tree.state->is_done) return;
    for (int child = LOCAL_ID; child < n_children; child += THREADS) counts[child] = 0;
    BARRIER();

    const u32 span = THREADS * ROWS_PER_THREAD, end = tree.place == f_first_output(tree) ? (u32)n_rows : 0;
    for (u32 start = GROUP_ID * span; start < end; start += N_GROUPS * span) {
        const u32 first = start + LOCAL_ID;
        // Each loop issues all its loads before the next needs one.
        int at[ROWS_PER_THREAD];
        i64 splits[ROWS_PER_THREAD];
        u32 held[ROWS_PER_THREAD];  // The row's bin, then its rank in its child's list.
        u32 flags = 0, sides = 0;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++)
            at[k] = first + k * THREADS < end ? (int)node_of_row[first + k * THREADS] : -1;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) splits[k] = at[k] >= 0 ? packed_splits[at[k]] : 0;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            const bool is_packed = splits[k] && !(splits[k] & IN_FULL);
            held[k] = is_packed ? batch.columns.bins[(splits[k] >> PLANE_SHIFT) * n_rows + first + k * THREADS] : 0;
        }
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            flags |= splits[k] & IN_FULL ? 1u << k : 0;
            sides |= splits[k] & IN_FULL ? 0 : (u32)f_packed_side(splits[k], held[k]) << k;
        }
        for (int k = 0; flags >> k; k++) {  // Unrolled, this would spill registers.
            const u32 row = first + k * THREADS;
            if (flags >> k & 1)
                sides |= (u32)f_side_in_full(batch.tables, batch.columns, root + node_of_row[row], row) << k;
        }
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            const int side = sides >> k & 1, node = (int)f_left_child_of(splits[k]) + side;
            const bool is_listed = ((u32)splits[k] & (LISTS_LEFT << side)) && (!has_bag || in_bag[first + k * THREADS]);
            if (splits[k] && !only_count) node_of_row[first + k * THREADS] = (Code)node;
            at[k] = is_listed ? node - first_child : -1;  // From here on: the child whose list the row joins.
            if (is_listed) held[k] = ATOMIC_ADD_32(&counts[at[k]], 1u);
        }
        BARRIER();
        for (int child = LOCAL_ID; child < n_children; child += THREADS) {
            if (!counts[child]) continue;
            places[child] = (u32)tree.tasks[child].list_start + ATOMIC_ADD_32(&cursors[child], counts[child]);
            counts[child] = 0;
        }
        BARRIER();
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++)
            if (at[k] >= 0 && !only_count) list[places[at[k]] + held[k]] = first + k * THREADS;
    }

    // Groups take pieces of the histograms from the far end, as the first groups may be the only ones with rows.
    const i64 slot_words = 3 * batch.sizes.n_cells;
    const int piece_words = 8 * THREADS, n_pieces = (int)((slot_words + piece_words - 1) / piece_words);
    for (int job = N_GROUPS - 1 - GROUP_ID; job < n_children * n_pieces; job += N_GROUPS) {
        GLOBAL Task *task = tree.tasks + job / n_pieces;
        if (task->list_end - task->list_start <= FLUSH_COST + max_owned_rows) continue;
        GLOBAL i64 *histogram = histogram_of(&tree, task->slot);
        const i64 start = (i64)(job % n_pieces) * piece_words, stop = min_i64(start + piece_words, slot_words);
        for (i64 i = start + LOCAL_ID; i < stop; i += THREADS) histogram[i] = 0;
    }
}
