// What comes before a tree's first search.

// Count the exponents of the gradients and hessians, put every row in the root and clear the root's histogram.
// Grid: any size by trees. The census must be zero.
KERNEL void take_census(GROWTH_PARAMETERS) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL u32 counts[CENSUS_SIZE];
    for (int i = LOCAL_ID; i < CENSUS_SIZE; i += THREADS) counts[i] = 0;
    BARRIER();
    for (i64 first = GLOBAL_ID; first < n_rows; first += 4 * GLOBAL_SIZE) {
        float2 pairs[4];
        UNROLL for (int k = 0; k < 4; k++) pairs[k] = tree.gradients[min_i64(first + k * GLOBAL_SIZE, n_rows - 1)];
        UNROLL for (int k = 0; k < 4; k++) {
            if (first + k * GLOBAL_SIZE >= n_rows) continue;
            ATOMIC_ADD_32(&counts[f_exponent_of(pairs[k].x)], 1u);
            ATOMIC_ADD_32(&counts[CENSUS_SIZE / 2 + f_exponent_of(pairs[k].y)], 1u);
            tree.node_of_row[first + k * GLOBAL_SIZE] = 0;
        }
    }
    for (i64 i = GLOBAL_ID, n_words = SLOT_WORDS; i < n_words; i += GLOBAL_SIZE) tree.pool[i] = 0;
    BARRIER();
    for (int i = LOCAL_ID; i < CENSUS_SIZE; i += THREADS)
        if (counts[i]) ATOMIC_ADD_I64(&tree.census[i], counts[i]);
}

// Choose the scales, make the root the first wave, and zero the census for the next round.
// Grid: one group by trees; a thread for each exponent.
KERNEL void begin_trees(GROWTH_PARAMETERS, GLOBAL i64 *round_number) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL i32 lowest[2], highest[2];
    const int exponent = LOCAL_ID;
    if (exponent < 2) lowest[exponent] = THREADS, highest[exponent] = 0;
    // The low half counts the gradients' exponents that occur, and the high half the hessians'.
    i64 present = (tree.census[exponent] > 0) + ((i64)(tree.census[THREADS + exponent] > 0) << 32), total;
    if (exponent == 0 || exponent == THREADS - 1) present = 0;
    const i64 before = sum_before(present, scratch, &total);
    for (int kind = 0; kind < 2; kind++) {
        if (!(i32)(present >> (32 * kind))) continue;
        if ((i32)(before >> (32 * kind)) == 0) lowest[kind] = exponent;
        if ((i32)((total - before) >> (32 * kind)) == 1) highest[kind] = exponent;
    }
    BARRIER();
    // Three warps, side by side.
    if (LOCAL_ID == 0) f_scale_gradients(tree.growth, tree.census, lowest[0], highest[0]);
    if (LOCAL_ID == 64) f_scale_hessians(tree.growth, tree.census, lowest[1], highest[1]);
    if (LOCAL_ID == 128) {
        f_begin_tree(tree.growth, tree.nodes, tree.children, *round_number, in_round);
        tree.steps[0] = tree.children->list_start = 0;
        tree.children->n_listed = n_rows;
        tree.growth->n_listed = tree.children->list_end = n_rows + FLUSH_COST;
    }
    BARRIER();
    tree.census[exponent] = tree.census[THREADS + exponent] = 0;
}

// Read the root's sums off its histogram. Grid: one group by trees.
KERNEL void open_roots(GROWTH_PARAMETERS) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL i64 scratch[SUM_SCRATCH];
    i64 gradient = 0, hessian = 0, count = 0;
    for (int b = LOCAL_ID; b < features->n_bins; b += THREADS) {
        const tuple_i64_i64_i64 sums = f_bin_sums(rules, features, tree.pool, b);
        gradient += sums.item0, hessian += sums.item1, count += sums.item2;
    }
    sum_before(gradient, scratch, &gradient);
    sum_before(hessian, scratch, &hessian);
    sum_before(count, scratch, &count);
    if (LOCAL_ID == 0) f_open_root(rules, tree.growth, tree.nodes, gradient, hessian, count);
}
