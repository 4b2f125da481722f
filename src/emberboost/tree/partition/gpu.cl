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
    const u32 n_rows = (u32)batch.columns.n_rows, n_words = (u32)batch.tables.n_words;
    const i64 root = packed_splits - batch.tables.packed_splits;
    const bool has_bag = tree.params->has_bag, has_categories = batch.sizes.n_categorical > 0;
    const u32 span = THREADS * ROWS_PER_THREAD, end = tree.place == f_first_output(tree) ? n_rows : 0;
    places[LOCAL_ID] = touch_tree(&tree) ^ touch(packed_splits, min_i64(batch.tables.capacity, 1024) * 8);
    if (tree.state->is_done) return;
    for (int child = LOCAL_ID; child < n_children; child += THREADS) counts[child] = 0;
    BARRIER();

    for (u32 start = GROUP_ID * span; start < end; start += N_GROUPS * span) {
        const u32 first = start + LOCAL_ID;
        const int n_left = (int)min_i64((i64)end - first, span);
        GLOBAL Code *own_nodes = node_of_row + first;
        GLOBAL const u8 *own_bins = batch.columns.bins + first, *own_bag = in_bag + first;
        // Each loop issues all its loads before the next needs one.
        int at[ROWS_PER_THREAD];
        i64 splits[ROWS_PER_THREAD];
        u32 held[ROWS_PER_THREAD];  // The row's place in the bag, then its bin, then its rank in its child's list.
        u32 sides = 0, bagged = 0, unpacked = 0;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            at[k] = k * THREADS < n_left ? (int)own_nodes[k * THREADS] : -1;
            held[k] = k * THREADS < n_left && has_bag ? own_bag[k * THREADS] : 1;
        }
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) splits[k] = at[k] >= 0 ? packed_splits[at[k]] : 0;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            const bool is_unpacked = ((u32)splits[k] & (IN_FULL | BY_BITSET << 8)) == IN_FULL;
            GLOBAL const u8 *plane = own_bins + (u64)(u32)(splits[k] >> PLANE_SHIFT) * n_rows;
            bagged |= (u32)(held[k] != 0) << k, unpacked |= (u32)is_unpacked << k;
            held[k] = splits[k] && !is_unpacked ? plane[k * THREADS] : 0;
        }
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) sides |= (u32)f_packed_side((u32)splits[k], held[k]) << k;
        if (has_categories) {
            GLOBAL const u32 *bitsets = batch.tables.bitsets + root * n_words;
            UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++)
                at[k] = splits[k] & IN_FULL ? bitsets[(u64)(u32)at[k] * n_words + held[k] / 32] : 0;
            UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++)
                if (splits[k] & IN_FULL) sides = (sides & ~(1u << k)) | (~(u32)at[k] >> held[k] % 32 & 1) << k;
        }
        for (int k = 0; unpacked >> k; k++) {  // Unrolled, this would spill registers.
            if (!(unpacked >> k & 1)) continue;
            const u32 side = (u32)f_side_in_full(batch.tables, batch.columns, root + own_nodes[k * THREADS], first + k * THREADS);
            sides = (sides & ~(1u << k)) | side << k;
        }
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            const int side = sides >> k & 1, node = (int)f_left_child_of(splits[k]) + side;
            const bool is_listed = ((u32)splits[k] & (LISTS_LEFT << side)) && (bagged >> k & 1);
            if (splits[k] && !only_count) own_nodes[k * THREADS] = (Code)node;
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

    // Teams take pieces of the histograms from the far end, as the first groups may be the only ones with rows.
    const u32 n_pieces = (u32)((PLANAR_WORDS * batch.sizes.n_cells + CLEARED_WORDS - 1) / CLEARED_WORDS);
    const u32 n_teams = N_GROUPS * (THREADS / 32), team = n_teams - 1 - (u32)GLOBAL_ID / 32;
    for (u32 job = team; job < n_children * n_pieces; job += n_teams) {
        GLOBAL Task *task = tree.tasks + job / n_pieces;
        if (task->list_end - task->list_start <= FLUSH_COST + max_owned_rows) continue;
        const i64 start = (i64)(job % n_pieces) * CLEARED_WORDS;
        const i64 n_cleared = (2 + f_has_hessians_apart(tree, tree.nodes + task->node)) * batch.sizes.n_cells - start;
        GLOBAL i64 *words = histogram_of(&tree, task->slot) + start;
        for (int i = LOCAL_ID % 32, stop = (int)min_i64(max_i64(n_cleared, 0), CLEARED_WORDS); i < stop; i += 32) words[i] = 0;
    }
}
