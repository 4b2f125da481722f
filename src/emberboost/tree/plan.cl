// Between two waves: give the searched nodes their splits, pick what is certain, and choose what to expand next.

// Teams of threads find each child's best candidate; among equal gains the lowest feature wins.
FUNCTION void adopt_best(GLOBAL TreeParams *rules, GLOBAL Feature *features, const Tree *tree, bool is_due,
                         LOCAL_POINTER f64 *gains, LOCAL_POINTER i32 *choices) {
    const int n_children = is_due ? tree->growth->n_children : 0, n_features = (int)rules->n_features;
    const bool limits_features = rules->limits_features;
    int team_bits = 7;
    while (team_bits && (n_children << team_bits > THREADS * N_GROUPS || 1 << 2 * team_bits > 8 * n_features))
        team_bits--;
    const int team = 1 << team_bits, member = LOCAL_ID & (team - 1), n_teams = THREADS >> team_bits;
    int first = GROUP_ID * n_teams;
    do {
        const int c = first + (LOCAL_ID >> team_bits);
        const int stop = c < n_children && is_open(rules, tree, c) ? n_features : 0;
        GLOBAL Candidate *candidates = tree->candidates + (i64)c * n_features;
        GLOBAL u8 *is_allowed = tree->node_features + (i64)c * n_features;
        f64 gain = 0;
        int choice = -1;
        for (int start = member; start < stop; start += 4 * team) {
            f64 offers[4];  // Loaded before any is compared, so that the loads overlap.
            UNROLL for (int k = 0, f = start; k < 4; k++, f += team)
                offers[k] = f < stop && (!limits_features || is_allowed[f]) ? candidates[f].gain : 0;
            UNROLL for (int k = 0; k < 4; k++)
                if (offers[k] > gain) gain = offers[k], choice = start + k * team;
        }
        gains[LOCAL_ID] = gain, choices[LOCAL_ID] = choice;
        BARRIER();
        if (member == 0) {
            for (int mate = LOCAL_ID + 1; mate < LOCAL_ID + team; mate++)
                if (beats(gains[mate], choices[mate], gain, choice)) gain = gains[mate], choice = choices[mate];
            if (choice >= 0)
                f_adopt_split(rules, tree->nodes, tree->growth->first_child + c, features, choice, candidates + choice,
                              tree->orders + c * ORDER_SIZE, tree->bitsets);
        }
        BARRIER();
    } while ((first += N_GROUPS * n_teams) < n_children);
}

// For more candidates than the plan's one group should read. Grid: any size by trees.
KERNEL void adopt_splits(GROWTH_PARAMETERS) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL f64 gains[THREADS];
    LOCAL i32 choices[THREADS];
    adopt_best(rules, features, &tree, !tree.growth->is_done, gains, choices);
}

// The least gain that must be picked for a node to be: its own or an unpicked ancestor's. 0 if it is picked.
FUNCTION f64 least_gain_to(GLOBAL Node *nodes, int index) {
    f64 gain = nodes[index].pick ? 0 : nodes[index].gain;
    for (; gain > 0 && index > 0 && !nodes[nodes[index].parent].pick; index = nodes[index].parent)
        gain = f_smaller(gain, nodes[nodes[index].parent].gain);
    return gain;
}

// Gains fall into THREADS grades, 16 to an octave, counted down from the best.
FUNCTION int grade_of(f64 gain, f64 best) {
    return (int)min_i64(((i64)bits_of(best) >> 48) - ((i64)bits_of(gain) >> 48), THREADS - 1);
}

// Open an expanded node's children, and plan their histograms unless neither can split.
FUNCTION void expand(GLOBAL TreeParams *rules, GLOBAL Feature *features, const Tree *tree, int index, int first_child,
                     int c) {
    GLOBAL Node *node = tree->nodes + index;
    GLOBAL Child *children = tree->children;
    f_open_children(rules, tree->growth, tree->nodes, features, index, first_child + c);
    if (!rules->is_ordered) f_mark_picked(tree->nodes, index, (first_child + c) / 2);
    children[c].slot = children[c + 1].slot = children[c].sibling_slot = children[c + 1].sibling_slot = NO_SLOT;
    if (f_children_can_split(rules, tree->growth, node)) f_assign_slots(rules, tree->nodes, index, children, c);
    i64 step = f_pack_step(node, features + node->feature);
    for (int side = 0; side < 2; side++) {
        const bool is_built = children[c + side].slot != NO_SLOT && children[c + side].sibling_slot == NO_SLOT;
        children[c + side].n_listed = is_built ? tree->nodes[first_child + c + side].count : 0;
        step |= is_built ? LISTS_LEFT << side : 0;
        tree->steps[first_child + c + side] = tree->cursors[c + side] = 0;
    }
    tree->steps[index] = step;
}

// Append the group's wanted nodes to `expanded`, in order and up to the limit. Return how many were wanted so far.
FUNCTION int enlist(bool is_wanted, int index, int n_wanted, int limit, LOCAL_POINTER i32 *expanded,
                    LOCAL_POINTER i64 *scratch) {
    i64 total;
    const int place = n_wanted + (int)sum_before(is_wanted, scratch, &total);
    if (is_wanted && place < limit) expanded[place] = index;
    return n_wanted + (int)total;
}

// Expand the chosen nodes, give their children places in the list of rows, and start the wave or end the tree.
FUNCTION void open_wave(GLOBAL TreeParams *rules, GLOBAL Feature *features, const Tree *tree, LOCAL_POINTER i32 *expanded,
                        int n_wanted, int limit, LOCAL_POINTER i64 *scratch) {
    GLOBAL TreeState *growth = tree->growth;
    GLOBAL Child *children = tree->children;
    const int n_nodes = growth->n_nodes, n_children = 2 * (n_wanted < limit ? n_wanted : limit);
    i64 n_listed = 0, total;
    BARRIER();
    int first = 0;
    do {
        const int c = first + 2 * LOCAL_ID;
        i64 spans[2] = {0, 0};
        if (c < n_children) {
            expand(rules, features, tree, expanded[c / 2], n_nodes, c);
            for (int side = 0; side < 2; side++)
                if (children[c + side].n_listed) spans[side] = children[c + side].n_listed + FLUSH_COST;
        }
        const i64 start = n_listed + sum_before(spans[0] + spans[1], scratch, &total);
        if (c < n_children) {
            children[c].list_start = start;
            children[c].list_end = children[c + 1].list_start = start + spans[0];
            children[c + 1].list_end = start + spans[0] + spans[1];
        }
        n_listed += total;
    } while ((first += 2 * THREADS) < n_children);
    BARRIER();
    if (LOCAL_ID == 0) {
        growth->first_child = n_nodes, growth->n_children = n_children, growth->n_nodes = n_nodes + n_children;
        growth->n_listed = n_listed;
        if (!rules->is_ordered) growth->n_picks = (n_nodes + n_children) / 2;
        if (n_listed == 0 && n_wanted <= limit) f_end_tree(rules, growth, tree->nodes);
        else growth->n_waves++;
    }
}

// For trees whose leaves may run out. Grid: one group by trees.
// Why:  the node that holds up the picks must be expanded. So are, ahead of need, those that rank among the picks
//       still to come.
KERNEL void GROUP_OF(THREADS, 1) plan_best_first(GROWTH_PARAMETERS, u8 adopts) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL f64 gains[THREADS];
    LOCAL i32 choices[THREADS], needed, expanded[MAX_EXPANSIONS];
    LOCAL u32 graded[THREADS];
    GLOBAL TreeState *growth = tree.growth;
    GLOBAL Node *nodes = tree.nodes;
    MAY_RETURN_IF(growth->is_done);

    // One thread picks, through a chain of dependent reads. All others first pull those words into the nearest cache.
    i64 touched = LOCAL_ID < growth->n_waiting ? tree.heap[LOCAL_ID] : 0;
    const int n_sectors = (int)min_i64(growth->n_nodes * sizeof(Node) / 32, 8 * THREADS);
    UNROLL for (int k = 0, i = LOCAL_ID; k < 8; k++, i += THREADS)
        touched ^= i < n_sectors ? ((GLOBAL i64 *)nodes)[4 * i] : 0;
    scratch[LOCAL_ID] = touched;
    graded[LOCAL_ID] = 0;
    BARRIER();
    adopt_best(rules, features, &tree, adopts, gains, choices);
    if (LOCAL_ID == 0) {
        if (growth->first_child == 0) f_offer(growth, nodes, tree.heap, 0);
        expanded[0] = needed = (i32)f_pick_splits(rules, growth, nodes, features, tree.heap);
    }
    BARRIER();

    const int n_nodes = growth->n_nodes, n_to_pick = (int)rules->max_leaves - 1 - growth->n_picks;
    const int n_ranked = needed >= 0 ? n_nodes : 0;
    const f64 best = nodes[needed >= 0 ? needed : 0].gain, deferral_gain = growth->deferral_gain;
    // Every pick still to come must find room for its children.
    const int limit = (int)min_i64(rules->max_expansions, 1 + ((int)rules->node_capacity - n_nodes) / 2 - n_to_pick);
    for (int index = LOCAL_ID; index < n_ranked; index += THREADS) {
        const f64 gain = least_gain_to(nodes, index);
        if (gain > 0) ATOMIC_ADD_32(&graded[grade_of(gain, best)], 1u);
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
            const f64 gain = least_gain_to(nodes, index);
            is_wanted = gain >= deferral_gain && choices[grade_of(gain, best)] < n_to_pick - 1 &&
                        f_children_can_split(rules, growth, nodes + index);
        }
        n_wanted = enlist(is_wanted, index, n_wanted, limit, expanded, scratch);
    } while ((first += THREADS) < n_ranked);
    open_wave(rules, features, &tree, expanded, n_wanted, limit, scratch);
}

// For trees that take every split, in any order. Grid: one group by trees.
// Why:  splits whose children need no search wait for the end, so that they use up no slots.
KERNEL void GROUP_OF(THREADS, 1) plan_all(GROWTH_PARAMETERS, u8 adopts) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL f64 gains[THREADS];
    LOCAL i32 choices[THREADS], expanded[MAX_EXPANSIONS];
    GLOBAL Node *nodes = tree.nodes;
    MAY_RETURN_IF(tree.growth->is_done);

    adopt_best(rules, features, &tree, adopts, gains, choices);
    const int n_nodes = tree.growth->n_nodes, limit = (int)rules->max_expansions;
    const int n_chunks = (n_nodes + THREADS - 1) / THREADS;
    int n_wanted = 0, turn = 0;
    do {
        const int index = (turn < n_chunks ? turn : turn - n_chunks) * THREADS + LOCAL_ID;
        const bool is_wanted = index < n_nodes && nodes[index].left == 0 && nodes[index].gain > 0 &&
                               (turn >= n_chunks || f_children_can_split(rules, tree.growth, nodes + index));
        n_wanted = enlist(is_wanted, index, n_wanted, limit, expanded, scratch);
        turn++;
    } while (turn < (turn == n_chunks && n_wanted ? 0 : 2 * n_chunks));
    open_wave(rules, features, &tree, expanded, n_wanted, limit, scratch);
}
