// Each task's best split on each numeric feature.

#define HELD_BINS 4  // A thread loads so many at once.

// One feature's cells in a task's histogram; see cells.py.
typedef struct {
    GLOBAL i64 *own;
    GLOBAL const i64 *sibling;
    u32 n_cells, stride;
    bool subtracts;  // `own` still holds the parent's sums.
    bool is_apart, is_sibling_apart;
} TaskCells;

FUNCTION TaskCells task_cells(const Tree *tree, int number, GLOBAL Feature *feature) {
    GLOBAL Task *task = tree->tasks + number;
    const int slot = task->slot, sibling_slot = task->sibling_slot;
    GLOBAL Node *node = tree->nodes + task->node, *other = sibling_slot == NO_SLOT ? node : node + 1 - 2 * (number & 1);
    const i64 n_cells = tree->batch.sizes.n_cells;
    GLOBAL i64 *own = histogram_of(tree, slot < 0 ? 0 : slot) + feature->first_cell;
    GLOBAL i64 *sibling = own + (sibling_slot - slot) * PLANAR_WORDS * n_cells;
    return MAKE_STRUCT(TaskCells, own, sibling, (u32)n_cells, (u32)feature->cell_stride, sibling_slot != NO_SLOT,
                       f_has_hessians_apart(*tree, node), f_has_hessians_apart(*tree, other));
}

// Read the node's sums of HELD_BINS bins, `step` apart; those from `stop` on are zero. `stores` keeps the differences.
// Why:  all loads are issued before one is used, so that they overlap.
FUNCTION void load_bins(const TaskCells cells, int first, int step, int stop, bool stores, Sums *held) {
    const u32 n = cells.n_cells;
    u32 at[HELD_BINS];
    u64 own[HELD_BINS][2], other[HELD_BINS][2];
    UNROLL for (int k = 0; k < HELD_BINS; k++) {
        at[k] = (first + k * step) * cells.stride;
        UNROLL for (int word = 0; word < 2; word++) {
            own[k][word] = first + k * step < stop ? cells.own[at[k] + word * n] : 0;
            other[k][word] = (first + k * step < stop) & cells.subtracts ? cells.sibling[at[k] + word * n] : 0;
        }
    }
    // Four neighbouring threads share each sector, so each asks for one of the later bins.
    const int later = first + (2 * HELD_BINS + LOCAL_ID % HELD_BINS) * step;
    UNROLL for (int word = 0; word < 2 && later < stop; word++) {
        PREFETCH(cells.own + (later * cells.stride + word * n));
        if (cells.subtracts) PREFETCH(cells.sibling + (later * cells.stride + word * n));
    }
    if (cells.is_apart) {
        GLOBAL i64 *hessians = cells.own + 2 * (i64)n;
        i64 taken[HELD_BINS];
        UNROLL for (int k = 0; k < HELD_BINS; k++) {
            held[k].hessian = first + k * step < stop ? hessians[at[k]] : 0;
            const bool is_read = (first + k * step < stop) & cells.subtracts & cells.is_sibling_apart;
            taken[k] = is_read ? cells.sibling[2 * (i64)n + at[k]] : 0;
        }
        UNROLL for (int k = 0; k < HELD_BINS; k++) {
            if (!cells.is_sibling_apart) taken[k] = (i64)other[k][1] >> COUNT_BITS;
            held[k].hessian -= taken[k];
            if (stores & (taken[k] != 0)) hessians[at[k]] = held[k].hessian;
        }
    }
    UNROLL for (int k = 0; k < HELD_BINS; k++) {
        UNROLL for (int word = 0; word < 2; word++) {
            own[k][word] -= other[k][word];
            if (stores & (other[k][word] != 0)) cells.own[at[k] + word * n] = (i64)own[k][word];
        }
        if (!cells.is_apart) held[k].hessian = (i64)own[k][1] >> COUNT_BITS;
        held[k].gradient = (i64)own[k][0], held[k].count = (i64)(own[k][1] - ((u64)held[k].hessian << COUNT_BITS));
    }
}

// The best split so far, with its gain as a fraction: products compare gains sooner than a division gives one.
typedef struct {
    f64 numerator, denominator;
    Sums left;
    i32 rank;
    bool is_in_doubt;  // Two gains were so close that their rounding decides.
} Leader;

// As a step of `try_bin` without constraints, but without a branch.
FUNCTION void challenge(Leader *leader, const Terms *terms, const Sums left, i32 rank, bool is_tried) {
    const Sums right = f_minus(terms->total, left);
    const f64 left_hessian = (f64)left.hessian * terms->hessian_unit;
    const f64 right_hessian = (f64)right.hessian * terms->hessian_unit;
    const tuple_f64_f64 gain = f_gain_fraction(terms->l2, (f64)left.gradient * terms->gradient_unit, left_hessian,
                                               (f64)right.gradient * terms->gradient_unit, right_hessian);
    const f64 rival = leader->numerator * gain.item1, lead = gain.item0 * leader->denominator - rival;
    is_tried &= (left.count >= terms->min_rows) & (right.count >= terms->min_rows) &
                (left_hessian >= terms->min_sum_hessian) & (right_hessian >= terms->min_sum_hessian);
    leader->is_in_doubt |= is_tried & !(fabs(lead) > fabs(rival) * 0x1p-48);
    if (is_tried & (lead > 0)) *leader = MAKE_STRUCT(Leader, gain.item0, gain.item1, left, rank, leader->is_in_doubt);
}

FUNCTION Leader find_leader(const TaskCells cells, const Terms *terms, f64 to_beat, GLOBAL Feature *feature, int start,
                            int stop, bool stores, Sums before, const Sums missing) {
    const int n_bins = feature->n_bins, missing_bin = feature->missing_bin;
    Leader leader = {to_beat, 1, {0, 0, 0}, 0, false};
    for (int first = start; first < stop; first += HELD_BINS) {
        Sums held[HELD_BINS];
        load_bins(cells, first, 1, stop, stores, held);
        if (missing.count == 0) {
            UNROLL for (int k = 0; k < HELD_BINS; k++) {
                challenge(&leader, terms, before, n_bins - first - k, held[k].count != 0);
                before = f_plus(before, held[k]);
            }
            continue;
        }
        UNROLL for (int k = 0, b = first; k < HELD_BINS; k++, b++) {
            const bool has_rows = (held[k].count != 0) & (b != missing_bin);
            challenge(&leader, terms, f_plus(before, missing), n_bins - b, has_rows & (b > 0));
            if (has_rows) before = f_plus(before, held[k]);
            challenge(&leader, terms, before, n_bins + b, has_rows & (b < n_bins - 1));
        }
    }
    return leader;
}

// A thread's share of a step's search: a segment of one lane's bins in one task.
typedef struct {
    int task, lane, segment, segment_bins;
    int width;  // Searches to a group, and so the distance between the threads of one. 0 if there is no such job.
} Share;

// Siblings' octets alternate, so that one warp reads the smaller one's histogram for both.
FUNCTION Share share_of(int job, GLOBAL LaneRun *run, int n_runs, int n_tasks, int thread_bits) {
    const int has_pairs = n_tasks > 1;
    for (; n_runs > 0; n_runs--, run++) {
        const int n_lanes = run->n_lanes;
        const int segment_bits = (int)min_i64(max_i64(run->bin_bits - thread_bits, 0), THREAD_BITS);
        const int width_bits = THREAD_BITS - segment_bits, width = 1 << width_bits;
        const int n_jobs = (n_lanes * (n_tasks + (n_tasks & has_pairs)) + width - 1) >> width_bits;
        if (job < n_jobs) {
            const u32 item = (job << width_bits) + (LOCAL_ID & (width - 1)), octet = item / OCTET >> has_pairs;
            const u32 pair = octet / (n_lanes / OCTET), lane = octet * OCTET - pair * n_lanes + item % OCTET;
            const int task = (pair << has_pairs) + (item / OCTET & has_pairs), bin_bits = run->bin_bits - segment_bits;
            return MAKE_STRUCT(Share, task, run->first_lane + (int)lane, LOCAL_ID >> width_bits, 1 << bin_bits, width);
        }
        job -= n_jobs;
    }
    return MAKE_STRUCT(Share, 0, 0, 0, 0, 0);
}

// Return the sums of the threads `width`, 2 * `width`... before this one.
FUNCTION Sums sums_before(const Sums own, int width, LOCAL_POINTER Sums *scratch) {
    Sums sums = own;
    int at = LOCAL_ID;
    do {
        scratch[at] = sums;
        BARRIER();
        if (LOCAL_ID >= width) sums = f_plus(sums, scratch[at - width]);
        at ^= THREADS;
    } while ((width *= 2) < THREADS);
    return f_minus(sums, own);
}

// Subtract siblings' histograms, and search numeric features.
// Why:  with little work, many threads share a feature: they first sum their segments, and then search them. With much,
//       each takes a whole feature and reads it once.
FUNCTION void search_lanes(const Tree *tree, const Lanes lanes, const Floats floats, const bool is_plain,
                           LOCAL_POINTER Sums *scratch, LOCAL_POINTER Offer *offers) {
    offers[LOCAL_ID].rank = touch_tree(tree) ^ touch(lanes.runs, lanes.n_runs * sizeof(LaneRun));
    const int n_tasks = (int)f_count_tasks(*tree);
    // A thread takes 4 to 32 bins, or whole features where its share of all the bins nears 256 anyway.
    const int work_bits = (int)f_floor_log2((n_tasks + 0.5) * lanes.bins_per_thread) + 1;
    const int thread_bits = work_bits >= 8 ? 8 : (int)min_i64(max_i64(work_bits, 2), 5);
    int job = GROUP_ID, n_runs = (int)lanes.n_runs;
    for (Share share; (share = share_of(job, lanes.runs, n_runs, n_tasks, thread_bits)).width; job += N_GROUPS) {
        const int c = share.task < n_tasks ? share.task : 0;
        const int f = share.task < n_tasks ? lanes.features[tree->place * lanes.stride + share.lane] : -1;
        GLOBAL Node *node = tree->nodes + tree->tasks[c].node;
        GLOBAL Feature *feature = tree->features + (f < 0 ? 0 : f);
        TaskCells cells = task_cells(tree, c, feature);
        const int n_bins = feature->n_bins, missing_bin = feature->missing_bin;
        const bool is_shared = !is_plain && tree->params->is_shared;
        const bool is_read_again = tree->batch.policies.is_sequential | is_shared;
        const bool is_kept = (node->depth + 1 < tree->params->max_depth) | is_read_again;
        const bool has_result = (f >= 0) & (tree->tasks[c].slot != NO_SLOT) & (feature->categorical_index < 0);
        const bool is_searched = has_result && f_has_work(*tree, c, f);
        const int start = share.segment * share.segment_bins;
        int stop = is_searched ? (int)min_i64(start + share.segment_bins, n_bins) : 0;

        Sums held[HELD_BINS], missing = {0, 0, 0}, before = {0, 0, 0};
        if (missing_bin >= 0 && start < stop) {
            load_bins(cells, missing_bin, 1, missing_bin + 1, false, held);
            missing = held[0];
        }
        for (int first = start; first < (share.width < THREADS ? stop : 0); first += HELD_BINS) {
            load_bins(cells, first, 1, stop, false, held);
            UNROLL for (int k = 0; k < HELD_BINS; k++) before = f_plus(before, held[k]);
        }
        if (share.width < THREADS && start <= missing_bin && missing_bin < stop) before = f_minus(before, missing);
        before = sums_before(before, share.width, scratch);

        Terms terms = f_terms_of(*tree, node, feature->monotone, tree->params->l2);
        if (is_plain) terms.is_unconstrained = true, terms.l1 = 0;  // As constants, they remove the other forms.
        const f64 to_beat = f_gain_to_beat(node->parent_gain);
        const i64 only = is_plain ? ANY : f_only_choice(tree->params, node, feature, n_bins - 2);
        Best best = {to_beat, 0, {0, 0, 0}};
        if (is_plain) {
            const Leader leader = find_leader(cells, &terms, to_beat, feature, start, stop, is_kept, before, missing);
            if (leader.rank && !leader.is_in_doubt)
                best = MAKE_STRUCT(Best, leader.numerator / leader.denominator, leader.rank, leader.left);
            cells.subtracts &= !is_kept, stop = leader.is_in_doubt ? stop : 0;
        }
        const int n_held = is_plain ? 1 : HELD_BINS;  // Doubts are rare, and not worth the registers.
        for (int first = start; first < stop; first += n_held) {
            load_bins(cells, first, 1, is_plain ? first + 1 : stop, is_kept, held);
            UNROLL for (int k = 0, b = first; k < n_held; k++, b++) {
                if (b >= stop) continue;
                if (!is_shared && b != missing_bin)
                    best = f_try_bin(terms, n_bins, only, b, held[k], before, missing, best);
                if (b != missing_bin) before = f_plus(before, held[k]);
                if (is_shared) f_score_threshold(terms, to_beat, before, missing, f_gains_at(*tree, c, f, b, floats));
            }
        }
        const Offer winner = best_offer(MAKE_STRUCT(Offer, best.gain, best.rank), share.width, THREADS, offers);
        const bool wins = winner.rank ? winner.rank == best.rank : share.segment == 0;
        if (has_result && wins) f_propose_threshold(*tree, c, f, best);
    }
}

// Grid: any size by trees; groups stride over the jobs.
#define SEARCHING BATCH, PARAMETERS_Lanes(lanes), PARAMETERS_Floats(floats)
#define SEARCH(is_plain)             \
    VIEW_TREE;                       \
    UNPACK_Lanes(lanes);             \
    UNPACK_Floats(floats);           \
    LOCAL Sums scratch[2 * THREADS]; \
    LOCAL Offer offers[2 * THREADS]; \
    search_lanes(&tree, lanes, floats, is_plain, scratch, offers)

KERNEL void GROUP_OF(THREADS, 2) search_thresholds(SEARCHING) { SEARCH(false); }

// Without L1, constraints, extra_trees or vector leaves. With all the registers that it wants, a job ends soonest...
KERNEL void GROUP_OF(THREADS, 1) search_plainly(SEARCHING) { SEARCH(true); }

// ...but two groups to a unit get through many jobs sooner.
KERNEL void GROUP_OF(THREADS, 2) search_many_plainly(SEARCHING) { SEARCH(true); }
