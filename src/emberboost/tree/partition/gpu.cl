// Move the rows of this wave's expanded nodes to their children, list the rows of the children that are built from
// rows, and clear those of their histograms that several groups will add to.
// In:   steps; children's places in the list; cursors, zero.
// Out:  node_of_row; list, in nearly rising order; cursors, each child's number of rows. Only cursors if `only_count`.
// Grid: any size by trees.
// Why:  rows stay where they are, so this streams 2 bytes a row and the score update needs no scatter.
KERNEL void GROUP_OF(THREADS, 4) route_rows(GROWTH_PARAMETERS, u8 only_count) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL u32 counts[2 * MAX_EXPANSIONS], places[2 * MAX_EXPANSIONS];
    const int n_children = tree.growth->n_children, first_child = tree.growth->first_child;
    const bool has_bag = rules->has_bag;
    if (tree.growth->is_done) return;
    for (int child = LOCAL_ID; child < n_children; child += THREADS) counts[child] = 0;
    BARRIER();

    const u32 span = THREADS * ROWS_PER_THREAD, end = (u32)n_rows;
    for (u32 start = GROUP_ID * span; start < end; start += N_GROUPS * span) {
        const u32 first = start + LOCAL_ID;
        // Each loop issues all its loads before the next needs one.
        int at[ROWS_PER_THREAD];
        i64 steps[ROWS_PER_THREAD];
        u32 held[ROWS_PER_THREAD];  // The row's bin, then its rank in its child's list.
        u32 flags = 0, sides = 0;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++)
            at[k] = first + k * THREADS < end ? (int)tree.node_of_row[first + k * THREADS] : -1;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) steps[k] = at[k] >= 0 ? tree.steps[at[k]] : 0;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++)
            held[k] = steps[k] ? planes[(steps[k] >> PLANE_SHIFT) * n_rows + first + k * THREADS] : 0;
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            flags |= steps[k] & IN_FULL ? 1u << k : 0;
            sides |= steps[k] & IN_FULL ? 0 : (u32)f_packed_side(steps[k], held[k]) << k;
        }
        for (int k = 0; flags >> k; k++) {  // Splits that do not fit a step; unrolled, this would spill registers.
            const u32 row = first + k * THREADS;
            if (flags >> k & 1)
                sides |= (u32)f_side_of(IN_FULL, row, planes, n_rows, tree.nodes, tree.node_of_row[row], features,
                                        tree.bitsets, rules->n_bitset_words) << k;
        }
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++) {
            const int side = sides >> k & 1, node = (int)f_left_child_of(steps[k]) + side;
            const bool is_listed = ((u32)steps[k] & (LISTS_LEFT << side)) && (!has_bag || in_bag[first + k * THREADS]);
            if (steps[k] && !only_count) tree.node_of_row[first + k * THREADS] = (Code)node;
            at[k] = is_listed ? node - first_child : -1;  // From here on: the child whose list the row joins.
            if (is_listed) held[k] = ATOMIC_ADD_32(&counts[at[k]], 1u);
        }
        BARRIER();
        for (int child = LOCAL_ID; child < n_children; child += THREADS) {
            if (!counts[child]) continue;
            places[child] = (u32)tree.children[child].list_start + ATOMIC_ADD_32(&tree.cursors[child], counts[child]);
            counts[child] = 0;
        }
        BARRIER();
        UNROLL for (int k = 0; k < ROWS_PER_THREAD; k++)
            if (at[k] >= 0 && !only_count) tree.list[places[at[k]] + held[k]] = first + k * THREADS;
    }

    // Groups take pieces of the histograms from the far end, as the first groups may be the only ones with rows.
    const int piece_words = 8 * THREADS, n_pieces = (int)((SLOT_WORDS + piece_words - 1) / piece_words);
    for (int task = N_GROUPS - 1 - GROUP_ID; task < n_children * n_pieces; task += N_GROUPS) {
        GLOBAL Child *child = tree.children + task / n_pieces;
        if (child->list_end - child->list_start <= FLUSH_COST + rules->max_owned_rows) continue;
        GLOBAL i64 *histogram = tree.pool + child->slot * SLOT_WORDS;
        const i64 start = (i64)(task % n_pieces) * piece_words, stop = min_i64(start + piece_words, SLOT_WORDS);
        for (i64 i = start + LOCAL_ID; i < stop; i += THREADS) histogram[i] = 0;
    }
}
