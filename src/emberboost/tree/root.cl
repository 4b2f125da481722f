// What comes before a tree's first search.

FUNCTION GLOBAL Code *rows_nodes_of(const Tree *tree, GLOBAL Code *node_of_row) {
    const int n_outputs = (int)tree->batch.sizes.n_outputs;
    return node_of_row + (int)(tree->batch.first_tree + tree->place) / n_outputs * tree->batch.columns.n_rows;
}

// Give the features of each tree's sample the places of a Layout, in the order of `ordered`. Grid: one group by trees.
// Out:  each place's feature in `lanes`, and its plane in place_planes[tree, place]; -1 for a place left over.
KERNEL void place_sample(BATCH, PARAMETERS_Lanes(lanes), GLOBAL i32 *ordered, i64 n_ordered, GLOBAL i64 *place_cells,
                         i64 n_places, GLOBAL i32 *place_planes) {
    VIEW_TREE;
    UNPACK_Lanes(lanes);
    LOCAL i64 scratch[SUM_SCRATCH];
    GLOBAL const u8 *sample = f_sample_of(tree);
    GLOBAL i32 *features = lanes.features + tree.place * lanes.stride, *planes = place_planes + tree.place * n_places;
    const i64 start = n_ordered * LOCAL_ID / THREADS, stop = n_ordered * (LOCAL_ID + 1) / THREADS;
    i64 n_own = 0, n_placed;
    for (i64 i = start; i < stop; i++) n_own += sample[ordered[i]];
    i64 place = sum_before(n_own, scratch, &n_placed);
    for (i64 i = start; i < stop; i++) {
        if (!sample[ordered[i]]) continue;
        GLOBAL Feature *feature = tree.features + ordered[i];
        feature->first_cell = place_cells[place], planes[place] = feature->first_plane, features[place++] = ordered[i];
    }
    for (place = n_placed + LOCAL_ID; place < n_places; place += THREADS) features[place] = planes[place] = -1;
}

// Count the exponents of the gradients and hessians, put every row in the root and clear the root's histogram.
// Grid: any size by trees.
KERNEL void count_exponents(BATCH, GLOBAL Code *all_node_of_row) {
    VIEW_TREE;
    LOCAL u32 counts[EXPONENT_COUNTS];
    GLOBAL const float2 *gradients = (GLOBAL const float2 *)f_gradients_of(tree);
    GLOBAL Code *node_of_row = rows_nodes_of(&tree, all_node_of_row);
    GLOBAL i64 *histogram = histogram_of(&tree, 0);
    const i64 n_rows = batch.columns.n_rows;
    const bool owns_rows = tree.place == f_first_output(tree);
    for (int i = LOCAL_ID; i < EXPONENT_COUNTS; i += THREADS) counts[i] = 0;
    BARRIER();
    for (i64 first = GLOBAL_ID; first < n_rows; first += 4 * GLOBAL_SIZE) {
        float2 pairs[4];
        UNROLL for (int k = 0; k < 4; k++) pairs[k] = gradients[min_i64(first + k * GLOBAL_SIZE, n_rows - 1)];
        UNROLL for (int k = 0; k < 4; k++) {
            if (first + k * GLOBAL_SIZE >= n_rows) continue;
            ATOMIC_ADD_32(&counts[f_exponent_of(pairs[k].x)], 1u);
            ATOMIC_ADD_32(&counts[EXPONENT_COUNTS / 2 + f_exponent_of(pairs[k].y)], 1u);
            if (owns_rows) node_of_row[first + k * GLOBAL_SIZE] = 0;
        }
    }
    for (i64 i = GLOBAL_ID; i < 3 * batch.sizes.n_cells; i += GLOBAL_SIZE) histogram[i] = 0;
    BARRIER();
    for (int i = LOCAL_ID; i < EXPONENT_COUNTS; i += THREADS)
        if (counts[i]) ATOMIC_ADD_I64(&batch.exponents[tree.place * EXPONENT_COUNTS + i], counts[i]);
}

// Choose the scales, and make the root the first step. Grid: one group by trees; a thread for each exponent.
KERNEL void begin_trees(BATCH, u8 allows_wide) {
    VIEW_TREE;
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL i32 lowest[2], highest[2];
    LOCAL tuple_i64_i64_i64 shifts[2];
    GLOBAL i64 *counts = batch.exponents + tree.place * EXPONENT_COUNTS;
    const int exponent = LOCAL_ID, warp = LOCAL_ID / 64;
    if (exponent < 2) lowest[exponent] = THREADS, highest[exponent] = 0;
    if (exponent == 0) counts[0] -= tree.params->n_absent, counts[THREADS] -= tree.params->n_absent;
    // The low half counts the gradients' exponents that occur, and the high half the hessians'.
    i64 present = (counts[exponent] > 0) + ((i64)(counts[THREADS + exponent] > 0) << 32), total;
    if (exponent == 0 || exponent == THREADS - 1) present = 0;
    const i64 before = sum_before(present, scratch, &total);
    for (int kind = 0; kind < 2; kind++) {
        if (!(i32)(present >> (32 * kind))) continue;
        if ((i32)(before >> (32 * kind)) == 0) lowest[kind] = exponent;
        if ((i32)((total - before) >> (32 * kind)) == 1) highest[kind] = exponent;
    }
    BARRIER();
    if (LOCAL_ID % 64 == 0 && warp < 2)
        shifts[warp] = f_choose_shifts(counts + warp * THREADS, lowest[warp], highest[warp], warp == 1);
    BARRIER();
    if (LOCAL_ID == 0) {
        f_set_scales(tree.state, counts, batch.sizes.total_rows - tree.params->n_absent, shifts[0], shifts[1]);
        f_begin_tree(tree);
        tree.state->is_void = tree.state->n_not_finite || (tree.state->is_wide && !allows_wide);
        packed_splits_of(&tree)[0] = 0;
        tree.state->n_listed = tree.tasks->list_end = batch.columns.n_rows + FLUSH_COST;
    }
}

// Read the root's sums off its histogram. Grid: one group by trees.
KERNEL void open_roots(BATCH) {
    VIEW_TREE;
    LOCAL i64 scratch[SUM_SCRATCH];
    GLOBAL Feature *feature = tree.features + f_first_sampled(tree);
    const Cells cells = f_cells_of(tree, tree.nodes, feature);
    Sums sums = {0, 0, 0};
    for (int b = LOCAL_ID; b < feature->n_bins; b += THREADS) sums = f_plus(sums, f_bin_sums(cells, b));
    i64 gradient, hessian, count;
    sum_before(sums.gradient, scratch, &gradient);
    sum_before(sums.hessian, scratch, &hessian);
    sum_before(sums.count, scratch, &count);
    if (LOCAL_ID == 0) f_open_root(tree, MAKE_STRUCT(Sums, gradient, hessian, count));
}
