// Each task's best split on each numeric feature.

#define MAX_THREAD_BINS 8

// One feature's cells in a task's histogram.
typedef struct {
    GLOBAL i64 *own;
    GLOBAL const i64 *sibling;  // Null unless `own` still holds the parent's sums.
    i64 n_cells;
    int stride;
} TaskCells;

FUNCTION TaskCells task_cells(const Tree *tree, GLOBAL Task *task, GLOBAL Feature *feature) {
    const i64 slot = task->slot, sibling_slot = task->sibling_slot, n_cells = tree->batch.sizes.n_cells;
    GLOBAL i64 *own = histogram_of(tree, slot < 0 ? 0 : slot) + feature->first_cell;
    GLOBAL i64 *sibling = sibling_slot == NO_SLOT ? (GLOBAL i64 *)0 : own + (sibling_slot - slot) * 3 * n_cells;
    return MAKE_STRUCT(TaskCells, own, sibling, n_cells, feature->cell_stride);
}

FUNCTION Sums load_sums(const TaskCells cells, int b) {
    const i64 at = b * cells.stride, n = cells.n_cells;
    Sums sums = {cells.own[at], cells.own[n + at], cells.own[2 * n + at]};
    if (cells.sibling)
        sums = f_minus(sums, MAKE_STRUCT(Sums, cells.sibling[at], cells.sibling[n + at], cells.sibling[2 * n + at]));
    return sums;
}

FUNCTION void store_sums(const TaskCells cells, int b, Sums sums) {
    const i64 at = b * cells.stride, n = cells.n_cells;
    cells.own[at] = sums.gradient, cells.own[n + at] = sums.hessian, cells.own[2 * n + at] = sums.count;
}

FUNCTION bool beats(f64 gain, i32 rank, f64 other_gain, i32 other_rank) {
    return (gain > other_gain) | ((gain == other_gain) & (rank < other_rank));
}

// Subtract siblings' histograms, and search numeric features.
// A group takes `width` features. Each has teams of team_size threads, and each thread holds thread_bins bins in
// registers; wide features take several sweeps. Sums and bests are combined by team, then by feature.
FUNCTION void search_lanes(const Tree *tree, GLOBAL i32 *lane_features, int n_lanes, const int width,
                           const int team_size, const int thread_bins, const bool is_plain, LOCAL_POINTER Sums *totals,
                           LOCAL_POINTER f64 *gains, LOCAL_POINTER i32 *ranks) {
    const int lane = LOCAL_ID % width, segment = LOCAL_ID / width, n_teams = THREADS / width / team_size;
    const int member = segment % team_size, team = segment / team_size, first_mate = LOCAL_ID - member * width;
    const int n_blocks = n_lanes / width, n_tasks = (int)f_count_tasks(*tree), has_pairs = n_tasks > 1;
    const Sums zero = {0, 0, 0};
    for (int job = GROUP_ID; job < n_blocks * (n_tasks + (n_tasks & has_pairs)); job += N_GROUPS) {
        // Siblings run side by side, as both read the smaller one's histogram.
        const int number = (job >> has_pairs) / n_blocks * 2 + (job & has_pairs), block = (job >> has_pairs) % n_blocks;
        const int f = number < n_tasks ? lane_features[block * width + lane] : -1, c = number < n_tasks ? number : 0;
        GLOBAL Task *task = tree->tasks + c;
        GLOBAL Node *node = tree->nodes + task->node;
        GLOBAL Feature *feature = tree->features + (f < 0 ? 0 : f);
        const TaskCells cells = task_cells(tree, task, feature);
        const bool has_result = f >= 0 && task->slot != NO_SLOT, is_searched = has_result && f_has_work(*tree, c, f);
        const bool is_read_again = node->depth + 1 < tree->params->max_depth || tree->batch.policies.is_sequential;
        const bool is_kept = cells.sibling && is_read_again;
        const int n_bins = is_searched ? feature->n_bins : 0, missing_bin = feature->missing_bin;
        const int sweep_bins = THREADS / width * thread_bins;
        const int n_sweeps = width > 1 ? 1 : (feature->n_bins + sweep_bins - 1) / sweep_bins;
        const Sums missing = is_searched && missing_bin >= 0 ? load_sums(cells, missing_bin) : zero;
        const i64 only = is_plain ? ANY : f_only_choice(tree->params, node, feature, n_bins - 2);
        Best best = {f_gain_to_beat(node->parent_gain), 0, {0, 0, 0}};
        Sums swept = zero;
        for (int sweep = 0; sweep < n_sweeps; sweep++) {
            const int first = sweep * sweep_bins + segment * thread_bins;
            Sums held[MAX_THREAD_BINS], total = zero, before = zero;
            UNROLL for (int k = 0; k < thread_bins; k++) held[k] = first + k < n_bins ? load_sums(cells, first + k) : zero;
            UNROLL for (int k = 0; k < thread_bins; k++) total = f_plus(total, first + k == missing_bin ? zero : held[k]);
            totals[LOCAL_ID] = total;
            BARRIER();
            UNROLL for (int k = 0; k < thread_bins; k++)
                if (is_kept && first + k < n_bins) store_sums(cells, first + k, held[k]);
            UNROLL for (int mate = 0; mate < team_size - 1; mate++)
                if (mate < member) before = f_plus(before, totals[first_mate + mate * width]);
            if (member == team_size - 1) totals[THREADS + team * width + lane] = f_plus(before, total);
            BARRIER();
            before = f_plus(before, swept);
            for (int other = 0; other < n_teams; other++) {
                if (other < team) before = f_plus(before, totals[THREADS + other * width + lane]);
                if (width == 1) swept = f_plus(swept, totals[THREADS + other]);
            }
            Terms terms = f_terms_of(*tree, node, feature->monotone, tree->params->l2);
            if (is_plain) terms.is_unconstrained = true;  // As a constant, it removes the other form.
            UNROLL for (int k = 0; k < thread_bins; k++) {
                if (first + k >= n_bins || first + k == missing_bin) continue;
                best = f_try_bin(terms, n_bins, only, first + k, held[k], before, missing, best);
                before = f_plus(before, held[k]);
            }
        }

        f64 gain = gains[LOCAL_ID] = best.gain;
        i32 rank = ranks[LOCAL_ID] = (i32)best.rank;
        BARRIER();
        if (member == 0) {
            UNROLL for (int k = 1, mate = LOCAL_ID + width; k < team_size; k++, mate += width)
                if (beats(gains[mate], ranks[mate], gain, rank)) gain = gains[mate], rank = ranks[mate];
            gains[THREADS + team * width + lane] = gain, ranks[THREADS + team * width + lane] = rank;
        }
        BARRIER();
        bool wins = has_result && (best.rank || segment == 0);
        for (int k = 0, other = THREADS + lane; k < n_teams; k++, other += width)
            wins &= !beats(gains[other], ranks[other], best.gain, (i32)best.rank);
        if (wins) f_propose_threshold(*tree, c, f, best);
    }
}

// In:   lane_features[tree, n_lanes], or one row for all if `stride` is 0; -1 for none. Byte-sized features go four to
//       a group, and wide ones one to a group.
// Grid: any size by trees; groups stride over tasks and lanes.
KERNEL void GROUP_OF(THREADS, 2) search_thresholds(BATCH, GLOBAL i32 *lane_features, i64 n_lanes, i64 stride, i64 width) {
    VIEW_TREE;
    LOCAL Sums totals[THREADS + 16];
    LOCAL f64 gains[THREADS + 16];
    LOCAL i32 ranks[THREADS + 16];
    search_lanes(&tree, lane_features + tree.place * stride, (int)n_lanes, (int)width, 16, 4, false, totals, gains, ranks);
}

// The same for byte-sized features without constraints or extra_trees, with the registers that this frees put to use.
KERNEL void GROUP_OF(THREADS, 2) search_plainly(BATCH, GLOBAL i32 *lane_features, i64 n_lanes, i64 stride, i64 width) {
    VIEW_TREE;
    LOCAL Sums totals[THREADS + 32];
    LOCAL f64 gains[THREADS + 32];
    LOCAL i32 ranks[THREADS + 32];
    search_lanes(&tree, lane_features + tree.place * stride, (int)n_lanes, PLAIN_WIDTH, 8, PLAIN_WIDTH, true, totals,
                 gains, ranks);
}
