// Between two waves: give the searched nodes their splits, pick what is certain, and choose what to expand next.

// Teams of threads find each child's best candidate; among equal gains the lowest feature wins.
FUNCTION void adopt_splits(GLOBAL Rules *rules, GLOBAL Feature *features, const Tree *tree, LOCAL_POINTER f64 *gains,
                           LOCAL_POINTER i32 *choices) {
    const int n_children = tree->growth->n_children, n_features = (int)rules->n_features;
    const bool limits_features = rules->limits_features;
    int team = 32;
    while (team > 1 && (team * n_children > THREADS || team > n_features)) team /= 2;
    for (int first = 0; first < n_children; first += THREADS / team) {
        const int c = first + LOCAL_ID / team;
        const int stop = c < n_children && is_open(rules, tree, c) ? n_features : 0;
        GLOBAL Candidate *candidates = tree->candidates + (i64)c * n_features;
        f64 gain = 0;
        int choice = -1;
        for (int f = LOCAL_ID % team; f < stop; f += team) {
            const f64 offered = candidates[f].gain;
            if (offered > gain && (!limits_features || tree->node_features[(i64)c * n_features + f])) gain = offered, choice = f;
        }
        gains[LOCAL_ID] = gain, choices[LOCAL_ID] = choice;
        BARRIER();
        if (LOCAL_ID % team == 0) {
            for (int mate = LOCAL_ID + 1; mate < LOCAL_ID + team; mate++)
                if (gains[mate] > gain || (gains[mate] == gain && choices[mate] < choice)) gain = gains[mate], choice = choices[mate];
            if (choice >= 0)
                f_adopt_split(rules, tree->nodes, tree->growth->first_child + c, features, choice, candidates + choice,
                              tree->orders + c * ORDER_SIZE, tree->bitsets);
        }
        BARRIER();
    }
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
FUNCTION void expand(GLOBAL Rules *rules, GLOBAL Feature *features, const Tree *tree, int index, int first_child, int c) {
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

// Grid: one group by trees.
// Why:  the node that holds up the picks must be expanded. So are, ahead of need, those that rank among the picks
//       still to come. When the leaves cannot run out, every split is taken and no ranking is needed.
KERNEL void GROUP_OF(THREADS, 1) plan_wave(GROWTH_PARAMETERS) {
    VIEW_TREE(GROUP_ID_Y);
    LOCAL i64 scratch[SUM_SCRATCH];
    LOCAL f64 gains[THREADS];
    LOCAL i32 choices[THREADS], needed, expanded[MAX_EXPANSIONS];
    LOCAL u32 graded[THREADS];
    GLOBAL Growth *growth = tree.growth;
    GLOBAL Node *nodes = tree.nodes;
    const bool is_ordered = rules->is_ordered;
    if (growth->is_done) return;

    graded[LOCAL_ID] = 0;
    adopt_splits(rules, features, &tree, gains, choices);
    if (LOCAL_ID == 0) {
        if (is_ordered && growth->first_child == 0) f_offer(growth, nodes, tree.heap, 0);
        needed = is_ordered ? (i32)f_pick_splits(rules, growth, nodes, features, tree.heap) : -1;
        expanded[0] = needed;
    }
    BARRIER();

    const int n_nodes = growth->n_nodes, n_to_pick = (int)rules->max_leaves - 1 - growth->n_picks;
    const int n_ranked = needed >= 0 ? n_nodes : 0, n_considered = is_ordered ? n_ranked : n_nodes;
    const f64 best = nodes[needed >= 0 ? needed : 0].gain, deferral_gain = growth->deferral_gain;
    // Every pick still to come must find room for its children.
    const int n_spare = ((int)rules->node_capacity - n_nodes) / 2 - n_to_pick;
    const int limit = (int)min_i64(rules->max_expansions, is_ordered ? 1 + n_spare : n_to_pick);
    for (int index = LOCAL_ID; index < n_ranked; index += THREADS) {
        const f64 gain = least_gain_to(nodes, index);
        if (gain > 0) ATOMIC_ADD_32(&graded[grade_of(gain, best)], 1u);
    }
    BARRIER();
    i64 total;
    choices[LOCAL_ID] = (i32)sum_before(graded[LOCAL_ID], scratch, &total);  // Nodes of better grades.
    BARRIER();

    int n_expanded = needed >= 0;
    for (int first = 0; first < n_considered; first += THREADS) {
        const int index = first + LOCAL_ID;
        bool is_wanted = index < n_nodes && index != needed && nodes[index].left == 0 && nodes[index].gain > 0;
        if (is_wanted && is_ordered) {
            const f64 gain = least_gain_to(nodes, index);
            is_wanted = gain >= deferral_gain && choices[grade_of(gain, best)] < n_to_pick - 1 &&
                        f_children_can_split(rules, growth, nodes + index);
        }
        const int place = n_expanded + (int)sum_before(is_wanted, scratch, &total);
        if (is_wanted && place < limit) expanded[place] = index;
        n_expanded += (int)total;
    }
    const bool has_more = n_expanded > limit;
    if (has_more) n_expanded = limit;
    BARRIER();

    i64 n_listed = 0;
    for (int first = 0; first < n_expanded; first += THREADS) {
        const int c = 2 * (first + LOCAL_ID);
        i64 spans[2] = {0, 0};
        if (c < 2 * n_expanded) {
            expand(rules, features, &tree, expanded[c / 2], n_nodes, c);
            for (int side = 0; side < 2; side++)
                if (tree.children[c + side].n_listed) spans[side] = tree.children[c + side].n_listed + FLUSH_COST;
        }
        const i64 start = n_listed + sum_before(spans[0] + spans[1], scratch, &total);
        if (c < 2 * n_expanded) {
            tree.children[c].list_start = start;
            tree.children[c].list_end = tree.children[c + 1].list_start = start + spans[0];
            tree.children[c + 1].list_end = start + spans[0] + spans[1];
        }
        n_listed += total;
    }
    BARRIER();
    if (LOCAL_ID == 0) {
        growth->first_child = n_nodes, growth->n_children = 2 * n_expanded, growth->n_nodes = n_nodes + 2 * n_expanded;
        growth->n_listed = n_listed;
        if (!is_ordered) growth->n_picks += n_expanded;
        if (n_listed == 0 && !has_more) f_end_tree(rules, growth, nodes);
        else growth->n_waves++;
    }
}
