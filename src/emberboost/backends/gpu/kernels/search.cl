// Each child's best split on each feature.

FUNCTION bool is_open(GLOBAL Rules *rules, const Tree *tree, int c) {
    GLOBAL Node *node = tree->nodes + tree->growth->first_child + c;
    return tree->children[c].slot != NO_SLOT && f_can_split(rules, tree->growth, node);
}

// Flag the features that each child may use. Grid: a thread for each child, by trees.
KERNEL void choose_features(GROWTH_PARAMETERS, GLOBAL u64 *groups) {
    VIEW_TREE(GROUP_ID_Y);
    const int c = (int)GLOBAL_ID;
    if (tree.growth->is_done || c >= tree.growth->n_children || !is_open(rules, &tree, c)) return;
    f_choose_features(rules, tree.nodes, tree.growth->first_child + c, groups, tree.tree_features,
                      tree.node_features + c * rules->n_features);
}

// Subtract siblings' histograms, and search numeric features.
// In:   lane_features[n_lanes], -1 for none. A group takes `width` lanes, and cuts each one's bins into segments.
// Grid: any size by trees; groups stride over children and lanes.
KERNEL void GROUP_OF(THREADS, 3) search_thresholds(GROWTH_PARAMETERS, GLOBAL i32 *lane_features, i64 n_lanes, i64 width) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL i64 totals[3 * THREADS];
    LOCAL f64 gains[THREADS];
    LOCAL i32 ranks[THREADS], winners[THREADS];
    const int stride = (int)width, lane = LOCAL_ID % stride, segment = LOCAL_ID / stride, n_segments = THREADS / stride;
    const int n_blocks = (int)n_lanes / stride, n_tasks = tree.growth->is_done ? 0 : n_blocks * tree.growth->n_children;
    const i64 n_cells = rules->n_cells;
    for (int task = GROUP_ID; task < n_tasks; task += N_GROUPS) {
        const int c = task / n_blocks, f = lane_features[task % n_blocks * stride + lane];
        const int index = tree.growth->first_child + c, sibling_slot = tree.children[c].sibling_slot;
        GLOBAL Node *node = tree.nodes + index;
        GLOBAL Feature *feature = features + (f < 0 ? 0 : f);
        GLOBAL i64 *histogram = tree.pool + max_i64(tree.children[c].slot, 0) * SLOT_WORDS;
        const bool has_result = f >= 0 && is_open(rules, &tree, c);
        const bool is_searched = has_result && f_is_searched(rules, node, f, tree.tree_features, tree.splittable);
        const int size = (feature->n_bins + n_segments - 1) / n_segments, start = segment * size;
        const int stop = is_searched ? (int)min_i64(start + size, feature->n_bins) : 0;

        i64 sums[3] = {0, 0, 0};
        const int missing_bin = feature->missing_bin, cell_stride = feature->cell_stride;
        GLOBAL i64 *own = histogram + feature->first_cell;
        GLOBAL const i64 *other = tree.pool + max_i64(sibling_slot, 0) * SLOT_WORDS + feature->first_cell;
        for (int first = start; first < stop; first += 4) {
            i64 words[4][3];  // Loaded before any is stored, so that the loads overlap.
            UNROLL for (int k = 0; k < 4; k++) UNROLL for (int plane = 0; plane < 3; plane++) {
                const i64 word = plane * n_cells + (first + k < stop ? first + k : first) * cell_stride;
                words[k][plane] = own[word] - (sibling_slot == NO_SLOT ? 0 : other[word]);
            }
            UNROLL for (int k = 0; k < 4; k++) UNROLL for (int plane = 0; plane < 3; plane++) {
                if (first + k >= stop) continue;
                if (sibling_slot != NO_SLOT) own[plane * n_cells + (first + k) * cell_stride] = words[k][plane];
                if (first + k != missing_bin) sums[plane] += words[k][plane];
            }
        }
        UNROLL for (int plane = 0; plane < 3; plane++) totals[plane * THREADS + LOCAL_ID] = sums[plane];
        BARRIER();
        if (segment < 3) {
            i64 before = 0;
            for (int at = segment * THREADS + lane; at < (segment + 1) * THREADS; at += stride) {
                const i64 total = totals[at];
                totals[at] = before;
                before += total;
            }
        }
        BARRIER();
        const tuple_f64_i64_i64_i64_i64 best = f_scan_thresholds(
            rules, tree.growth, node, feature, histogram, start, feature->categorical_index < 0 ? stop : 0,
            totals[LOCAL_ID], totals[THREADS + LOCAL_ID], totals[2 * THREADS + LOCAL_ID]);
        gains[LOCAL_ID] = best.item0;
        ranks[LOCAL_ID] = (i32)best.item1;
        BARRIER();
        if (segment == 0) {
            f64 gain = best.item0;
            i32 rank = (i32)best.item1, winner = lane;
            for (int rival = lane + stride; rival < THREADS; rival += stride) {
                const f64 rival_gain = gains[rival];
                const i32 rival_rank = ranks[rival];
                if (rival_gain > gain || (rival_gain == gain && rival_rank < rank))
                    gain = rival_gain, rank = rival_rank, winner = rival;
            }
            winners[lane] = winner;
        }
        BARRIER();
        if (has_result && LOCAL_ID == winners[lane]) {
            GLOBAL Candidate *candidate = tree.candidates + c * rules->n_features + f;
            tree.splittable[index * rules->n_features + f] = best.item1 != 0;
            candidate->gain = 0;
            if (best.item1)
                f_propose_threshold(rules, node, feature, candidate, best.item0, best.item1, best.item2, best.item3,
                                    best.item4);
        }
    }
}

FUNCTION bool comes_before(f64 key, int b, f64 other_key, int other_b) {
    return key < other_key || (key == other_key && b < other_b);
}

// Search categorical features, once their histograms are subtracted.
// In:   categorical[n_categorical]; keys and shortlists, scratch of max_bins for each group of the launch.
// Grid: any size by trees; groups stride over children and features.
// Why:  only a few bins at each end of the order matter. The n-th best of the threads' own bests bounds them, which
//       leaves a short list to rank by counting.
KERNEL void search_categories(GROWTH_PARAMETERS, GLOBAL i32 *categorical, GLOBAL f64 *all_keys,
                              GLOBAL i32 *all_shortlists, i64 max_bins) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL f64 best_keys[THREADS], bound_key;
    LOCAL i32 best_bins[THREADS], bound_bin;
    LOCAL u32 n_shortlisted;
    GLOBAL f64 *keys = all_keys + (in_batch * N_GROUPS + GROUP_ID) * max_bins;
    GLOBAL i32 *shortlist = all_shortlists + (in_batch * N_GROUPS + GROUP_ID) * max_bins;
    const f64 infinity = float_from_bits(0x7ff0000000000000UL), unsortable = float_from_bits(0x7ff8000000000000UL);
    const int n_categorical = (int)rules->n_categorical;
    const int n_tasks = tree.growth->is_done ? 0 : n_categorical * tree.growth->n_children;
    for (int task = GROUP_ID; task < n_tasks; task += N_GROUPS) {
        const int c = task / n_categorical, f = categorical[task % n_categorical], index = tree.growth->first_child + c;
        GLOBAL Node *node = tree.nodes + index;
        GLOBAL Feature *feature = features + f;
        GLOBAL i64 *histogram = tree.pool + max_i64(tree.children[c].slot, 0) * SLOT_WORDS;
        GLOBAL i32 *order = tree.orders + 2 * task * rules->max_categories;
        const bool is_searched = is_open(rules, &tree, c) && f_is_searched(rules, node, f, tree.tree_features, tree.splittable);
        const int n_bins = is_searched && feature->n_bins > rules->max_one_hot ? feature->n_bins : 0;

        i64 n_sortable = 0;
        for (int b = 1 + LOCAL_ID; b < n_bins; b += THREADS) {
            const tuple_i64_i64_i64 sums = f_bin_sums(rules, feature, histogram, b);
            const bool is_sortable = f_is_sortable(rules, sums.item2);
            keys[b] = is_sortable ? f_category_key(rules, tree.growth, sums.item0, sums.item1) : unsortable;
            n_sortable += is_sortable;
        }
        sum_before(n_sortable, scratch, &n_sortable);
        const int n_ordered = (int)f_n_ordered_categories(rules, n_sortable);
        const int n_rivals = n_bins > THREADS ? THREADS : 0;  // Few bins need no bound.
        for (int sign = 1; sign >= -1; sign -= 2) {  // Negated keys and bins order the top end.
            f64 key = infinity;
            int bin = 0, rank = 0;
            for (int b = 1 + LOCAL_ID; b < n_bins; b += THREADS)
                if (comes_before(sign * keys[b], sign * b, key, bin)) key = sign * keys[b], bin = sign * b;
            best_keys[LOCAL_ID] = key, best_bins[LOCAL_ID] = bin;
            if (LOCAL_ID == 0) bound_key = infinity, bound_bin = 0, n_shortlisted = 0;
            BARRIER();
            for (int rival = 0; rival < n_rivals; rival++) rank += comes_before(best_keys[rival], best_bins[rival], key, bin);
            if (n_rivals && bin && rank == n_ordered) bound_key = key, bound_bin = bin;
            BARRIER();
            for (int b = 1 + LOCAL_ID; b < n_bins; b += THREADS)
                if (comes_before(sign * keys[b], sign * b, bound_key, bound_bin))
                    shortlist[ATOMIC_ADD_32(&n_shortlisted, 1u)] = b;
            BARRIER();
            const int n_listed = (int)n_shortlisted;
            for (int i = LOCAL_ID; i < n_listed; i += THREADS) {
                bin = sign * shortlist[i], key = sign * keys[shortlist[i]], rank = 0;
                for (int j = 0; j < n_listed; j++) rank += comes_before(sign * keys[shortlist[j]], sign * shortlist[j], key, bin);
                if (rank < n_ordered) order[(sign < 0) * rules->max_categories + rank] = shortlist[i];
            }
            BARRIER();
        }
        if (LOCAL_ID == 0 && is_searched)
            tree.splittable[index * rules->n_features + f] = f_scan_categories(
                rules, tree.growth, node, feature, histogram, order, n_ordered, tree.candidates + c * rules->n_features + f);
    }
}
