// Each child's best split on each numeric feature.

FUNCTION bool is_open(GLOBAL TreeParams *rules, const Tree *tree, int c) {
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

typedef tuple_i64_i64_i64 Sums;
typedef tuple_f64_i64_i64_i64_i64 Best;  // As in `try_bin`.
typedef tuple_f64_f64_f64_f64_f64_i64_i64_i64_i64 Terms;
#define MAX_THREAD_BINS 8

FUNCTION Sums plus(Sums a, Sums b) {
    return MAKE_STRUCT(Sums, a.item0 + b.item0, a.item1 + b.item1, a.item2 + b.item2);
}

// The same cells in the sibling's slot, or null when there is nothing to subtract.
FUNCTION GLOBAL i64 *sibling_cells(GLOBAL TreeParams *rules, GLOBAL i64 *own, int slot, int sibling_slot) {
    return sibling_slot == NO_SLOT ? (GLOBAL i64 *)0 : own + (sibling_slot - slot) * SLOT_WORDS;
}

// A cell's sums; less the sibling's, where the slot still holds the parent's histogram.
FUNCTION Sums load_sums(GLOBAL const i64 *own, GLOBAL const i64 *sibling, i64 n_cells, int cell) {
    Sums sums = {own[cell], own[n_cells + cell], own[2 * n_cells + cell]};
    if (sibling)
        sums.item0 -= sibling[cell], sums.item1 -= sibling[n_cells + cell], sums.item2 -= sibling[2 * n_cells + cell];
    return sums;
}

FUNCTION void store_sums(GLOBAL i64 *own, i64 n_cells, int cell, Sums sums) {
    own[cell] = sums.item0, own[n_cells + cell] = sums.item1, own[2 * n_cells + cell] = sums.item2;
}

FUNCTION bool beats(f64 gain, i32 rank, f64 other_gain, i32 other_rank) {
    return (gain > other_gain) | ((gain == other_gain) & (rank < other_rank));
}

// Subtract siblings' histograms, and search numeric features.
// A group takes `width` features. Each has crews of crew_size threads, and each thread holds thread_bins bins in
// registers; wide features take several sweeps. Sums and bests are combined by thread_pool, then by feature.
FUNCTION void search_lanes(GLOBAL TreeParams *rules, GLOBAL Feature *features, const Tree *tree, GLOBAL i32 *lane_features,
                           int n_lanes, const int width, const int crew_size, const int thread_bins,
                           const bool is_plain, LOCAL_POINTER Sums *totals, LOCAL_POINTER f64 *gains,
                           LOCAL_POINTER i32 *ranks) {
    const int lane = LOCAL_ID % width, segment = LOCAL_ID / width, n_crews = THREADS / width / crew_size;
    const int member = segment % crew_size, thread_pool = segment / crew_size, first_mate = LOCAL_ID - member * width;
    const int n_blocks = n_lanes / width, n_children = tree->growth->n_children;
    const int n_tasks = tree->growth->is_done ? 0 : n_blocks * n_children, has_pairs = n_children > 1;
    const i64 n_cells = rules->n_cells;
    const Sums zero = {0, 0, 0};
    for (int task = GROUP_ID; task < n_tasks; task += N_GROUPS) {
        // Siblings run side by side, as both read the smaller one's histogram.
        const int c = (task >> has_pairs) / n_blocks * 2 + (task & has_pairs), block = (task >> has_pairs) % n_blocks;
        const int f = lane_features[block * width + lane], index = tree->growth->first_child + c;
        const int slot = tree->children[c].slot, sibling_slot = tree->children[c].sibling_slot;
        GLOBAL Node *node = tree->nodes + index;
        GLOBAL Feature *feature = features + (f < 0 ? 0 : f);
        const bool has_result = f >= 0 && is_open(rules, tree, c);
        const bool is_searched = has_result && f_is_searched(rules, node, f, tree->tree_features, tree->splittable);
        const bool is_kept = sibling_slot != NO_SLOT && node->depth + 1 < rules->max_depth;
        const int n_bins = is_searched ? feature->n_bins : 0, missing_bin = feature->missing_bin;
        const int cell_stride = feature->cell_stride, sweep_bins = THREADS / width * thread_bins;
        const int n_sweeps = width > 1 ? 1 : (feature->n_bins + sweep_bins - 1) / sweep_bins;
        GLOBAL i64 *own = tree->pool + (slot < 0 ? 0 : slot) * SLOT_WORDS + feature->first_cell;
        GLOBAL const i64 *sibling = sibling_cells(rules, own, slot, sibling_slot);
        const Sums missing =
            is_searched && missing_bin >= 0 ? load_sums(own, sibling, n_cells, missing_bin * cell_stride) : zero;
        const i64 only = is_plain ? ANY : f_only_choice(rules, node, feature, n_bins - 2);
        Best best = {f_gain_to_beat(node->unsplit_gain), 0, 0, 0, 0};
        Sums swept = zero;
        for (int sweep = 0; sweep < n_sweeps; sweep++) {
            const int first = sweep * sweep_bins + segment * thread_bins;
            Sums held[MAX_THREAD_BINS], total = zero, before = zero;
            UNROLL for (int k = 0; k < thread_bins; k++)
                held[k] = first + k < n_bins ? load_sums(own, sibling, n_cells, (first + k) * cell_stride) : zero;
            UNROLL for (int k = 0; k < thread_bins; k++) total = plus(total, first + k == missing_bin ? zero : held[k]);
            totals[LOCAL_ID] = total;
            BARRIER();
            UNROLL for (int k = 0; k < thread_bins; k++)
                if (is_kept && first + k < n_bins) store_sums(own, n_cells, (first + k) * cell_stride, held[k]);
            UNROLL for (int mate = 0; mate < crew_size - 1; mate++)
                if (mate < member) before = plus(before, totals[first_mate + mate * width]);
            if (member == crew_size - 1) totals[THREADS + thread_pool * width + lane] = plus(before, total);
            BARRIER();
            before = plus(before, swept);
            for (int other = 0; other < n_crews; other++) {
                if (other < thread_pool) before = plus(before, totals[THREADS + other * width + lane]);
                if (width == 1) swept = plus(swept, totals[THREADS + other]);
            }
            const Terms terms = f_gain_terms(rules, tree->growth, node, rules->l2);
            UNROLL for (int k = 0; k < thread_bins; k++) {
                if (first + k >= n_bins || first + k == missing_bin) continue;
                best = f_try_bin(terms, is_plain || rules->is_plain, rules, node, feature->monotone, n_bins, only,
                                 first + k, held[k], before, missing, best);
                before = plus(before, held[k]);
            }
        }

        f64 gain = gains[LOCAL_ID] = best.item0;
        i32 rank = ranks[LOCAL_ID] = (i32)best.item1;
        BARRIER();
        if (member == 0) {
            UNROLL for (int k = 1, mate = LOCAL_ID + width; k < crew_size; k++, mate += width)
                if (beats(gains[mate], ranks[mate], gain, rank)) gain = gains[mate], rank = ranks[mate];
            gains[THREADS + thread_pool * width + lane] = gain, ranks[THREADS + thread_pool * width + lane] = rank;
        }
        BARRIER();
        bool wins = has_result && (best.item1 || segment == 0);
        for (int k = 0, other = THREADS + lane; k < n_crews; k++, other += width)
            wins &= !beats(gains[other], ranks[other], best.item0, (i32)best.item1);
        if (wins) {
            GLOBAL Candidate *candidate = tree->candidates + c * rules->n_features + f;
            tree->splittable[index * rules->n_features + f] = best.item1 != 0;
            candidate->gain = 0;
            if (best.item1)
                f_propose_threshold(rules, node, feature, candidate, best.item0, best.item1, best.item2, best.item3,
                                    best.item4);
        }
    }
}

// In:   lane_features[n_lanes], -1 for none: byte-sized features four to a group, or wide ones, one to a group.
// Grid: any size by trees; groups stride over children and lanes.
KERNEL void GROUP_OF(THREADS, 2) search_thresholds(GROWTH_PARAMETERS, GLOBAL i32 *lane_features, i64 n_lanes,
                                                   i64 width) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL Sums totals[THREADS + 16];
    LOCAL f64 gains[THREADS + 16];
    LOCAL i32 ranks[THREADS + 16];
    search_lanes(rules, features, &tree, lane_features, (int)n_lanes, (int)width, 16, 4, false, totals, gains, ranks);
}

// The same for byte-sized features, plain rules and no extra_trees, with the registers that this frees put to use.
KERNEL void GROUP_OF(THREADS, 2) search_plainly(GROWTH_PARAMETERS, GLOBAL i32 *lane_features, i64 n_lanes, i64 width) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL Sums totals[THREADS + 32];
    LOCAL f64 gains[THREADS + 32];
    LOCAL i32 ranks[THREADS + 32];
    search_lanes(rules, features, &tree, lane_features, (int)n_lanes, PLAIN_WIDTH, 8, PLAIN_WIDTH, true, totals,
                 gains, ranks);
}
