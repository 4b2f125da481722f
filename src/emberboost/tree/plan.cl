// Between two steps: give the evaluated nodes their splits, commit what is certain, and choose what to expand next.

// Teams of threads find each task's best candidate; among equal gains the lowest feature wins.
FUNCTION void adopt_best(const Tree *tree, bool is_due, LOCAL_POINTER f64 *gains, LOCAL_POINTER i32 *choices) {
    const int n_tasks = is_due ? (int)f_count_tasks(*tree) : 0, n_features = (int)tree->batch.sizes.n_features;
    int team_bits = 7;
    while (team_bits && (n_tasks << team_bits > THREADS * N_GROUPS || 1 << 2 * team_bits > 8 * n_features)) team_bits--;
    const int team = 1 << team_bits, member = LOCAL_ID & (team - 1), n_teams = THREADS >> team_bits;
    int first = GROUP_ID * n_teams;
    do {
        const int task = first + (LOCAL_ID >> team_bits);
        const int stop = task < n_tasks && f_is_open(*tree, task) ? n_features : 0;
        GLOBAL f64 *own = tree->batch.gains + f_candidate_index(tree->batch, f_first_output(*tree), task, 0);
        f64 gain = 0;
        int choice = -1;
        for (int start = member; start < stop; start += 8 * team) {
            f64 offers[8];  // Loaded before any is compared, so that the loads overlap.
            UNROLL for (int k = 0, f = start; k < 8; k++, f += team) offers[k] = f < stop ? own[f] : 0;
            UNROLL for (int k = 0; k < 8; k++)
                if (offers[k] > gain) gain = offers[k], choice = start + k * team;
        }
        gains[LOCAL_ID] = gain, choices[LOCAL_ID] = choice;
        BARRIER();
        if (member == 0 && stop) {
            for (int mate = LOCAL_ID + 1; mate < LOCAL_ID + team; mate++)
                if (beats(gains[mate], choices[mate], gain, choice)) gain = gains[mate], choice = choices[mate];
            f_adopt_split(*tree, task, choice);
        }
        BARRIER();
    } while ((first += N_GROUPS * n_teams) < n_tasks);
}

// For more candidates than the plan's one group should read. Grid: any size by trees.
KERNEL void adopt_splits(BATCH) {
    VIEW_TREE;
    LOCAL f64 gains[THREADS];
    LOCAL i32 choices[THREADS];
    adopt_best(&tree, true, gains, choices);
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
    return (int)min_i64(((i64)bits_of(highest) >> 48) - ((i64)bits_of(urgency) >> 48), THREADS - 1);
}

// Return the place of this thread's wanted item after the `*n_wanted` before, and count the group's.
FUNCTION int enlist(bool is_wanted, int *n_wanted, LOCAL_POINTER i64 *scratch) {
    i64 total;
    const int place = *n_wanted + (int)sum_before(is_wanted, scratch, &total);
    *n_wanted += (int)total;
    return place;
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
KERNEL void GROUP_OF(THREADS, 1) plan_in_order(BATCH, u8 adopts, GLOBAL u32 *cursors, i64 max_expansions, f64 deferral) {
    VIEW_TREE;
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL f64 gains[THREADS];
    LOCAL i32 choices[THREADS], needed, expanded[MAX_EXPANSIONS];
    LOCAL u32 graded[THREADS];
    GLOBAL TreeState *state = tree.state;
    GLOBAL Node *nodes = tree.nodes;
    MAY_RETURN_IF(state->is_done);

    // One thread commits, through a chain of dependent reads. All others first pull those words into the nearest cache.
    i64 touched = LOCAL_ID < state->n_waiting ? batch.heaps[tree.place * batch.sizes.max_leaves + LOCAL_ID] : 0;
    const int n_sectors = (int)min_i64(state->n_nodes * sizeof(Node) / 32, 8 * THREADS);
    UNROLL for (int k = 0, i = LOCAL_ID; k < 8; k++, i += THREADS)
        touched ^= i < n_sectors ? ((GLOBAL i64 *)nodes)[4 * i] : 0;
    scratch[LOCAL_ID] = touched;
    graded[LOCAL_ID] = 0;
    BARRIER();
    adopt_best(&tree, adopts, gains, choices);
    if (LOCAL_ID == 0) expanded[0] = needed = state->is_done ? -1 : (i32)f_next_split(tree);
    BARRIER();

    const int n_nodes = state->n_nodes, n_to_commit = (int)tree.params->max_leaves - 1 - state->n_commits;
    const int n_ranked = needed >= 0 && !state->commits_at_once ? n_nodes : 0;
    const f64 highest = n_ranked ? urgency_of(&tree, needed) : 0, deferral_gain = state->deferral_gain;
    // Every commit still to come must find room for its children.
    const int limit = (int)min_i64(max_expansions, 1 + ((int)batch.tables.capacity - n_nodes) / 2 - n_to_commit);
    for (int index = LOCAL_ID; index < n_ranked; index += THREADS) {
        const f64 urgency = urgency_of(&tree, index);
        if (urgency > 0) ATOMIC_ADD_32(&graded[grade_of(urgency, highest)], 1u);
    }
    BARRIER();
    i64 total;
    choices[LOCAL_ID] = (i32)sum_before(graded[LOCAL_ID], scratch, &total);  // Nodes of better grades.
    BARRIER();

    int n_wanted = needed >= 0, first = 0;
    do {
        const int index = first + LOCAL_ID;
        bool is_wanted = index < n_ranked && index != needed && nodes[index].left == 0 && nodes[index].gain > 0;
        if (is_wanted) {
            const f64 urgency = urgency_of(&tree, index);
            is_wanted = urgency >= deferral_gain && choices[grade_of(urgency, highest)] < n_to_commit - 1 &&
                        f_children_can_split(tree, nodes + index);
        }
        const int place = enlist(is_wanted, &n_wanted, scratch);
        if (is_wanted && place < limit) expanded[place] = index;
    } while ((first += THREADS) < n_ranked);
    int n_tasks = 2 * (n_wanted < limit ? n_wanted : limit);
    expand_all(&tree, expanded, n_tasks, cursors, scratch);
    BARRIER();

    const int n_told = needed >= 0 && batch.policies.is_sequential ? n_nodes + 2 : 0;
    first = 0;
    do {
        MAY_BREAK_IF(n_told == 0);
        const bool is_stale = first + LOCAL_ID < n_told && f_goes_stale(tree, first + LOCAL_ID);
        const int task = enlist(is_stale, &n_tasks, scratch);
        if (is_stale) f_queue_leaf(tree, first + LOCAL_ID, task);
    } while ((first += THREADS) < n_told);
    if (LOCAL_ID == 0 && needed >= 0) state->n_tasks = n_tasks, state->n_steps++;
    if (LOCAL_ID == 0 && needed < 0) {
        f_end_tree(tree);
        state->deferral_gain = n_to_commit == 0 && deferral > 0 && state->n_steps > 0 ? deferral * state->least_gain : 0;
    }
}

// For trees that take every split, in any order. Grid: one group by trees.
// Why:  splits whose children need no search wait for the end, so that they use up no slots.
KERNEL void GROUP_OF(THREADS, 1) plan_all(BATCH, u8 adopts, GLOBAL u32 *cursors, i64 limit) {
    VIEW_TREE;
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL f64 gains[THREADS];
    LOCAL i32 choices[THREADS], expanded[MAX_EXPANSIONS];
    GLOBAL Node *nodes = tree.nodes;
    MAY_RETURN_IF(tree.state->is_done);

    adopt_best(&tree, adopts, gains, choices);
    const int n_nodes = tree.state->n_nodes, n_chunks = (n_nodes + THREADS - 1) / THREADS;
    int n_wanted = 0, turn = 0;
    do {
        const int index = (turn < n_chunks ? turn : turn - n_chunks) * THREADS + LOCAL_ID;
        const bool is_wanted = index < n_nodes && nodes[index].left == 0 && nodes[index].gain > 0 &&
                               (turn >= n_chunks || f_children_can_split(tree, nodes + index));
        const int place = enlist(is_wanted, &n_wanted, scratch);
        if (is_wanted && place < limit) expanded[place] = index;
        turn++;
    } while (turn < (turn == n_chunks && n_wanted ? 0 : 2 * n_chunks));
    const i64 n_listed = expand_all(&tree, expanded, 2 * (int)min_i64(n_wanted, limit), cursors, scratch);
    if (LOCAL_ID == 0) {
        if (n_listed == 0 && n_wanted <= limit) f_end_tree(tree);
        else tree.state->n_steps++;
    }
}
