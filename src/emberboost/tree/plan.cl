// Between two steps: give the evaluated nodes their splits, commit what is certain, and choose what to expand next.

// Teams of threads find each task's best candidate; among equal gains the lowest feature wins.
FUNCTION void adopt_best(const Tree *tree, bool is_due, LOCAL_POINTER Offer *offers) {
    const int n_tasks = is_due ? (int)f_count_tasks(*tree) : 0, n_features = (int)tree->batch.sizes.n_features;
    int team_bits = THREAD_BITS;
    while (team_bits && (n_tasks << team_bits > THREADS * N_GROUPS || 4 << team_bits > n_features)) team_bits--;
    const int team = 1 << team_bits, member = LOCAL_ID & (team - 1), n_teams = THREADS >> team_bits;
    int first = GROUP_ID * n_teams;
    do {
        MAY_BREAK_IF(first >= n_tasks);
        const int task = first + (LOCAL_ID >> team_bits), stop = task < n_tasks ? n_features : 0;
        GLOBAL f64 *own = tree->batch.gains + f_candidate_index(tree->batch, f_first_output(*tree), task, 0);
        Offer best = {0, -1};
        for (int start = member; start < stop; start += 8 * team) {
            f64 gains[8];  // Loaded before any is compared, so that the loads overlap.
            UNROLL for (int k = 0, f = start; k < 8; k++, f += team) gains[k] = f < stop ? own[f] : 0;
            UNROLL for (int k = 0; k < 8; k++)
                if (gains[k] > best.gain) best.gain = gains[k], best.rank = start + k * team;
        }
        best = best_offer(best, 1, team, offers);
        if (member == 0 && stop && f_is_open(*tree, task)) f_adopt_split(*tree, task, best.rank);
        BARRIER();
    } while ((first += N_GROUPS * n_teams) < n_tasks);
}

// For more candidates than the plan's one group should read. Grid: any size by trees.
KERNEL void adopt_splits(BATCH) {
    VIEW_TREE;
    LOCAL Offer offers[2 * THREADS];
    offers[LOCAL_ID].rank = touch_tree(&tree);
    adopt_best(&tree, true, offers);
}

// Touch what a plan reads: a small tree's nodes whole, and of a large one's what orders the newest.
FUNCTION i32 touch_plan(const Tree *tree, bool is_in_order) {
    const Batch *batch = &tree->batch;
    i32 word = touch_tree(tree) ^ touch(tree->features, batch->sizes.n_features * sizeof(Feature));
    UNROLL for (int at = 0; at < 3 * 32 * THREADS; at += 32 * THREADS)
        word ^= touch((GLOBAL u8 *)tree->nodes + at, batch->tables.capacity * (i64)sizeof(Node) - at);
    if (!is_in_order) return word;
    word ^= touch(batch->heaps + tree->place * batch->sizes.max_leaves, batch->sizes.max_leaves * 8);
    UNROLL for (int k = 0, index = tree->state->n_nodes - 1 - LOCAL_ID; k < 3; k++, index -= THREADS)
        word ^= index >= THREADS / 2 ? *(GLOBAL i32 *)(tree->nodes + index) ^ tree->nodes[index].turn : 0;
    return word;
}

// How soon a node would be committed, or 0 if never or already: the least of its and its uncommitted ancestors' gains.
FUNCTION f64 urgency_of(const Tree *tree, int index) {
    GLOBAL Node *nodes = tree->nodes;
    f64 gain = nodes[index].commit ? 0 : nodes[index].gain;
    if (tree->params->is_depthwise) return gain > 0 ? f_power_of_two(-min_i64(nodes[index].depth, 1000)) : 0;
    for (; gain > 0 && index > 0 && !nodes[nodes[index].parent].commit; index = nodes[index].parent)
        gain = f_smaller(gain, nodes[nodes[index].parent].gain);
    return gain;
}

// Urgencies fall into THREADS grades, 16 to an octave, counted down from the highest.
FUNCTION int grade_of(f64 urgency, f64 highest) {
    return (int)min_i64(max_i64(((i64)bits_of(highest) >> 48) - ((i64)bits_of(urgency) >> 48), 0), THREADS - 1);
}

// A node's urgency, negated unless the node could be expanded. Until the tree is complete, its values can hold these.
FUNCTION f64 weight_of(const Tree *tree, int index) {
    const f64 urgency = urgency_of(tree, index);
    GLOBAL Node *node = tree->nodes + index;
    return urgency > 0 && node->left == 0 && f_children_can_split(*tree, node) ? urgency : -urgency;
}

FUNCTION GLOBAL f64 *weights_of(const Tree *tree) {
    return tree->batch.tables.values + (tree->batch.first_tree + tree->place) * tree->batch.tables.capacity;
}

// Before the plan of a large tree, so that many groups can weigh its nodes. Grid: one group by trees.
KERNEL void GROUP_OF(THREADS, 1) commit_splits(BATCH) {
    VIEW_TREE;
    LOCAL volatile i32 touched[THREADS];
    touched[LOCAL_ID] = touch_plan(&tree, true);
    BARRIER();
    if (LOCAL_ID == 0 && !tree.state->is_done && !tree.state->commits_at_once) f_next_split(tree);
}

// Grid: any size by trees.
KERNEL void weigh_nodes(BATCH) {
    VIEW_TREE;
    const int n_nodes = tree.state->is_done ? 0 : tree.state->n_nodes;
    for (i64 index = GLOBAL_ID; index < batch.tables.capacity; index += GLOBAL_SIZE)
        weights_of(&tree)[index] = index < n_nodes ? weight_of(&tree, (int)index) : 0;
}

// Where each step makes one split: the leaf that the heap would give, or -1.
FUNCTION int best_leaf(const Tree *tree, bool is_due, LOCAL_POINTER Offer *offers) {
    const bool has_room = is_due && tree->state->n_commits < tree->params->max_leaves - 1;
    Offer best = {0, -1};
    for (int index = LOCAL_ID; index < (has_room ? tree->state->n_nodes : 0); index += THREADS) {
        GLOBAL Node *node = tree->nodes + index;
        const i64 rank = (i64)node->feature << 36 | (i64)node->leaf << 18 | index;
        const Offer own = {node->turn ? 1.0 / node->turn : node->gain, rank};
        if (!node->commit && node->gain > 0 && beats(own, best)) best = own;
    }
    best = best_offer(best, 1, is_due ? THREADS : 1, offers);
    return best.rank < 0 ? -1 : (int)(best.rank & ((1 << 18) - 1));
}

// Return the place of this thread's wanted items after the `*n_wanted` before, and count the group's.
FUNCTION int enlist(int n_own, int *n_wanted, LOCAL_POINTER i64 *scratch) {
    i64 total;
    const int place = *n_wanted + (int)sum_before(n_own, scratch, &total);
    *n_wanted += (int)total;
    return place;
}

// List node first + k * THREADS for each bit k of `wanted`, as far as there is room.
FUNCTION void enlist_nodes(u64 wanted, int first, int limit, int *n_wanted, LOCAL_POINTER i32 *expanded,
                           LOCAL_POINTER i64 *scratch) {
    int n_own = 0;
    for (u64 rest = wanted; rest; rest &= rest - 1) n_own++;
    for (int place = enlist(n_own, n_wanted, scratch); wanted && place < limit; wanted >>= 1, first += THREADS)
        if (wanted & 1) expanded[place++] = first;
}

// Expand the chosen nodes, and give their children places in the list of rows. Return the places taken.
FUNCTION i64 expand_all(const Tree *tree, LOCAL_POINTER i32 *expanded, int n_children, GLOBAL u32 *all_cursors,
                        LOCAL_POINTER i64 *scratch) {
    GLOBAL Task *tasks = tree->tasks;
    GLOBAL i64 *packed_splits = packed_splits_of(tree);
    GLOBAL u32 *cursors = all_cursors + tree->place * tree->batch.sizes.max_tasks;
    i64 n_listed = 0, total;
    BARRIER();
    int first = 0;
    do {
        const int task = first + 2 * LOCAL_ID;
        i64 spans[2] = {0, 0};
        if (task < n_children) {
            GLOBAL Node *node = tree->nodes + expanded[task / 2];
            f_expand(*tree, expanded[task / 2], task);
            i64 split = f_pack_split(node, tree->features + node->feature, tree->batch.columns.is_sparse);
            UNROLL for (int side = 0; side < 2; side++) {
                const i64 count = tasks[task + side].n_listed = tree->nodes[node->left + side].count;
                if (tasks[task + side].is_built) spans[side] = count + FLUSH_COST, split |= LISTS_LEFT << side;
                packed_splits[node->left + side] = cursors[task + side] = 0;
            }
            packed_splits[expanded[task / 2]] = split;
        }
        const i64 start = n_listed + sum_before(spans[0] + spans[1], scratch, &total);
        if (task < n_children) {
            tasks[task].list_start = start;
            tasks[task].list_end = tasks[task + 1].list_start = start + spans[0];
            tasks[task + 1].list_end = start + spans[0] + spans[1];
        }
        n_listed += total;
    } while ((first += 2 * THREADS) < n_children);
    BARRIER();
    if (LOCAL_ID == 0 && n_children) f_open_step(*tree, n_children), tree->state->n_listed = n_listed;
    return n_listed;
}

// For trees whose splits are committed in order. Grid: one group by trees.
// In:   deferral: splits that gain less than this share of the last full tree's least gain wait until they are certain.
// Why:  the node that holds up the commits must be expanded. So are, speculatively, those that rank among the commits
//       still to come.
KERNEL void GROUP_OF(THREADS, 1)
    plan_in_order(BATCH, u8 adopts, GLOBAL u32 *cursors, i64 max_expansions, f64 deferral, u8 is_weighed) {
    VIEW_TREE;
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL Offer offers[2 * THREADS];
    LOCAL i32 n_better[THREADS], needed, expanded[MAX_EXPANSIONS];
    LOCAL u32 graded[THREADS];
    GLOBAL TreeState *state = tree.state;
    GLOBAL Node *nodes = tree.nodes;
    scratch[LOCAL_ID] = touch_plan(&tree, true);
    MAY_RETURN_IF(state->is_done);
    graded[LOCAL_ID] = 0;
    adopt_best(&tree, adopts, offers);
    const bool is_sequential = batch.policies.is_sequential && state->next_forced < 0;
    const int best = best_leaf(&tree, is_sequential, offers);
    if (LOCAL_ID == 0) expanded[0] = needed = state->is_done ? -1 : is_sequential ? best : (i32)f_next_split(tree);
    BARRIER();

    const int n_nodes = state->n_nodes, n_to_commit = (int)tree.params->max_leaves - 1 - state->n_commits;
    const int n_ranked = needed >= 0 && !state->commits_at_once ? n_nodes : 0;
    GLOBAL f64 *weights = weights_of(&tree);
    const f64 highest = n_ranked ? urgency_of(&tree, needed) : 0, deferral_gain = state->deferral_gain;
    // Every commit still to come must find room for its children.
    const int limit = (int)min_i64(max_expansions, 1 + ((int)batch.tables.capacity - n_nodes) / 2 - n_to_commit);
    for (int first = LOCAL_ID; first < (is_weighed ? n_ranked : 0); first += 8 * THREADS) {
        f64 held[8];  // Loaded before any is counted, so that the loads overlap.
        UNROLL for (int k = 0; k < 8; k++) held[k] = first + k * THREADS < n_ranked ? weights[first + k * THREADS] : 0;
        UNROLL for (int k = 0; k < 8; k++)
            if (held[k] != 0) ATOMIC_ADD_32(&graded[grade_of(fabs(held[k]), highest)], 1u);
    }
    for (int index = LOCAL_ID; index < (is_weighed ? 0 : n_ranked); index += THREADS) {
        const f64 weight = weights[index] = weight_of(&tree, index);
        if (weight != 0) ATOMIC_ADD_32(&graded[grade_of(fabs(weight), highest)], 1u);
    }
    BARRIER();
    i64 total;
    n_better[LOCAL_ID] = (i32)sum_before(graded[LOCAL_ID], scratch, &total);
    BARRIER();

    int n_wanted = needed >= 0, first = LOCAL_ID;
    do {
        u64 wanted = 0;  // A bit for each of this thread's nodes.
        for (int k = 0, index = first; k < 64 && index < n_ranked; k++, index += THREADS) {
            const f64 weight = weights[index];
            const bool ranks = n_better[grade_of(fabs(weight), highest)] < n_to_commit - 1;
            wanted |= (u64)((weight > 0) & (weight >= deferral_gain) & ranks & (index != needed)) << k;
        }
        enlist_nodes(wanted, first, limit, &n_wanted, expanded, scratch);
    } while ((first += 64 * THREADS) - LOCAL_ID < n_ranked);
    int n_tasks = 2 * (n_wanted < limit ? n_wanted : limit);
    expand_all(&tree, expanded, n_tasks, cursors, scratch);
    BARRIER();

    const int n_told = needed >= 0 && batch.policies.is_sequential ? n_nodes + 2 : 0;
    const int n_spans = n_told && batch.policies.monotone_method ? (int)batch.sizes.n_features : 0;
    for (int f = LOCAL_ID; f < n_spans; f += THREADS) f_inherit_span(tree, f);
    first = 0;
    do {
        MAY_BREAK_IF(n_told == 0);
        BARRIER();
        const bool is_stale = first + LOCAL_ID < n_told && f_goes_stale(tree, first + LOCAL_ID);
        const int task = enlist(is_stale, &n_tasks, scratch);
        if (is_stale) f_queue_leaf(tree, first + LOCAL_ID, task);
    } while ((first += THREADS) < n_told);
    if (LOCAL_ID == 0 && needed >= 0) state->n_tasks = n_tasks, state->n_steps++;
    if (LOCAL_ID == 0 && needed < 0) {
        f_end_tree(tree);
        const bool is_full = n_to_commit == 0 && state->n_steps > 0;
        state->deferral_gain = is_full && deferral > 0 ? deferral * state->least_gain : 0;
    }
}

// For trees that take every split, in any order. Grid: one group by trees.
// Why:  splits whose children need no search wait for the end, so that they use up no slots.
KERNEL void GROUP_OF(THREADS, 1) plan_all(BATCH, u8 adopts, GLOBAL u32 *cursors, i64 limit) {
    VIEW_TREE;
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL Offer offers[2 * THREADS];
    LOCAL i32 expanded[MAX_EXPANSIONS];
    GLOBAL Node *nodes = tree.nodes;
    scratch[LOCAL_ID] = touch_plan(&tree, false);
    MAY_RETURN_IF(tree.state->is_done);

    adopt_best(&tree, adopts, offers);
    const int n_nodes = tree.state->n_nodes, n_chunks = (n_nodes + 64 * THREADS - 1) / (64 * THREADS);
    int n_wanted = 0, turn = 0;
    do {
        const int first = (turn < n_chunks ? turn : turn - n_chunks) * 64 * THREADS + LOCAL_ID;
        u64 wanted = 0;
        for (int k = 0, index = first; k < 64 && index < n_nodes; k++, index += THREADS)
            if ((nodes[index].left == 0) & (nodes[index].gain > 0))
                wanted |= (u64)(turn >= n_chunks || f_children_can_split(tree, nodes + index)) << k;
        enlist_nodes(wanted, first, (int)limit, &n_wanted, expanded, scratch);
        turn++;
    } while (turn < (turn == n_chunks && n_wanted ? 0 : 2 * n_chunks));
    const i64 n_listed = expand_all(&tree, expanded, 2 * (int)min_i64(n_wanted, limit), cursors, scratch);
    if (LOCAL_ID == 0) {
        if (n_listed == 0 && n_wanted <= limit) f_end_tree(tree);
        else tree.state->n_steps++;
    }
}
