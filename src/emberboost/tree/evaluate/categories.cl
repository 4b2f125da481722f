// Each task's best split on each categorical feature.

#define END_THREADS (THREADS / 2)  // Half of a group orders each end.

FUNCTION bool comes_before(f64 key, int b, f64 other_key, int other_b) {
    return (key < other_key) | ((key == other_key) & (b < other_b));
}

// Subtract siblings' histograms, order the bins at both ends and scan them.
// In:   categorical[n_categorical]; for each group of the launch, scratch of max_bins keys and two shortlists.
// Grid: any size by trees; groups stride over tasks and features.
// Why:  only a few bins at each end of the order matter. The n-th best of the threads' own bests bounds them, which
//       leaves a short list to rank by counting.
KERNEL void GROUP_OF(THREADS, 3) search_categories(BATCH, GLOBAL i32 *categorical, GLOBAL f64 *all_keys,
                                                   GLOBAL i32 *all_shortlists, i64 max_bins) {
    VIEW_TREE;
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL f64 best_keys[THREADS], bound_keys[2];
    LOCAL i32 best_bins[THREADS], bound_bins[2];
    LOCAL u32 n_shortlisted[2];
    LOCAL Offer offers[2 * THREADS];
    best_bins[LOCAL_ID] = touch_tree(&tree);
    // Negated keys and bins order the top end.
    const int end = LOCAL_ID / END_THREADS, member = LOCAL_ID % END_THREADS, sign = 1 - 2 * end;
    GLOBAL f64 *keys = all_keys + (tree.place * N_GROUPS + GROUP_ID) * max_bins;
    GLOBAL i32 *shortlist = all_shortlists + (2 * (tree.place * N_GROUPS + GROUP_ID) + end) * max_bins;
    const f64 infinity = float_from_bits(0x7ff0000000000000UL), unsortable = float_from_bits(0x7ff8000000000000UL);
    const int n_categorical = (int)batch.sizes.n_categorical, n_jobs = n_categorical * (int)f_count_tasks(tree);
    for (int job = GROUP_ID; job < n_jobs; job += N_GROUPS) {
        const int task = job / n_categorical, f = categorical[job % n_categorical];
        GLOBAL Feature *feature = tree.features + f;
        const TaskCells cells = task_cells(&tree, task, feature);
        GLOBAL i32 *order = f_order_of(batch, tree.place, task, feature, end);
        const int n_bins = f_has_work(tree, task, f) ? feature->n_bins : 0;
        if (n_bins == 0 && LOCAL_ID == 0) f_record_gain(tree, task, f, false, 0.0);
        MAY_CONTINUE_IF(n_bins == 0);

        i64 n_sortable = 0;
        for (int first = LOCAL_ID; first < n_bins; first += HELD_BINS * THREADS) {
            Sums held[HELD_BINS];
            load_bins(cells, first, THREADS, n_bins, true, held);
            UNROLL for (int k = 0, b = first; k < HELD_BINS; k++, b += THREADS) {
                if (b == 0 || b >= n_bins) continue;  // Bin 0 is never on the left.
                const bool is_sortable = n_bins > tree.params->max_one_hot && f_is_sortable(tree.params, held[k]);
                keys[b] = is_sortable ? f_category_key(tree, held[k]) : unsortable;
                n_sortable += is_sortable;
            }
        }
        sum_before(n_sortable, scratch, &n_sortable);
        const int n_ordered = (int)f_n_ordered_categories(tree.params, n_sortable);

        f64 key = infinity;
        int bin = 0, rank = 0;
        for (int b = 1 + member; b < n_bins; b += END_THREADS)
            if (comes_before(sign * keys[b], sign * b, key, bin)) key = sign * keys[b], bin = sign * b;
        best_keys[LOCAL_ID] = key, best_bins[LOCAL_ID] = bin;
        if (member == 0) bound_keys[end] = infinity, bound_bins[end] = 0, n_shortlisted[end] = 0;
        BARRIER();
        const int n_rivals = !bin ? 0 : n_bins - 1 < END_THREADS ? n_bins - 1 : END_THREADS;
        for (int rival = end * END_THREADS; rival < end * END_THREADS + n_rivals; rival++)
            rank += comes_before(best_keys[rival], best_bins[rival], key, bin);
        const bool is_ranked = n_bins - 1 <= END_THREADS;  // With a bin to a thread, that was the whole order.
        if (bin && is_ranked && rank < n_ordered) order[rank] = sign * bin;
        if (bin && rank == n_ordered) bound_keys[end] = key, bound_bins[end] = bin;
        BARRIER();
        for (int b = 1 + member; b < (is_ranked ? 0 : n_bins); b += END_THREADS)
            if (comes_before(sign * keys[b], sign * b, bound_keys[end], bound_bins[end]))
                shortlist[ATOMIC_ADD_32(&n_shortlisted[end], 1u)] = b;
        BARRIER();
        const int n_listed = (int)n_shortlisted[end];
        for (int i = member; i < n_listed; i += END_THREADS) {
            bin = sign * shortlist[i], key = sign * keys[shortlist[i]], rank = 0;
            for (int j = 0; j < n_listed; j++)
                rank += comes_before(sign * keys[shortlist[j]], sign * shortlist[j], key, bin);
            if (rank < n_ordered) order[rank] = shortlist[i];
        }
        BARRIER();
        Best best = {-infinity, 0, {0, 0, 0}};
        if (n_bins) best = f_try_category_sets(tree, task, f, n_ordered, end, member, END_THREADS);
        const Offer winner = best_offer(MAKE_STRUCT(Offer, best.gain, best.rank), 1, THREADS, offers);
        if (n_bins && (winner.rank ? winner.rank == best.rank : LOCAL_ID == 0))
            f_propose_categories(tree, task, f, best);
    }
}
