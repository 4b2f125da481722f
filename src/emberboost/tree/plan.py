"""Which nodes are split next, and where their children's histograms come from.

A node is *expanded* when its children have been evaluated, and *committed* when its split is certain to be in the
tree. Commits are made strictly in the heap's order, and stop at the first node that still has to be expanded. A device
may expand other nodes speculatively without changing the tree. While splits are forced, or a policy is sequential,
each step commits and expands exactly one.
"""

from __future__ import annotations

from emberboost.formulas.language import device_function, i64
from emberboost.tree.constraints.cegb import lowers_cost
from emberboost.tree.constraints.forced_splits import force_split, is_forced
from emberboost.tree.constraints.monotone import inherit_span, relate_leaf, relate_root
from emberboost.tree.heap import best_waiting, commit_best, number_split, offer
from emberboost.tree.nodes import INFINITY, children_can_split, open_children, root_key
from emberboost.tree.state import BASIC, NO_SLOT, Task, Tree


@device_function
def set_task(task: Task, index: i64, slot: i64, sibling_slot: i64, is_built: bool) -> None:
    task.node, task.slot, task.sibling_slot, task.is_built = index, slot, sibling_slot, is_built


@device_function
def begin_tree(tree: Tree) -> None:
    """Make the root the only child of the first step."""
    batch, state, root, task = tree.batch, tree.state, tree.nodes[0], tree.tasks[0]
    state.n_nodes, state.n_commits, state.n_used_slots, state.n_steps, state.is_done = 1, 0, 1, 0, 0
    state.first_child, state.n_children, state.n_tasks, state.commits_at_once = 0, 1, 1, 1
    state.next_forced = 0 if batch.policies.n_forced_nodes > 0 and state.n_not_finite == 0 else -1
    state.stopped_forcing, state.changes_costs, state.least_gain = 0, 0, INFINITY
    set_task(task, 0, 0, NO_SLOT, True)
    task.list_start, task.n_listed = 0, batch.columns.n_rows
    root.key = root_key(batch.round_numbers[batch.first_tree + tree.place], tree.params.output)
    root.parent, root.depth, root.slot, root.leaf = 0, 0, 0, 0
    root.count = batch.sizes.total_rows  # A bound, until it is summed.
    if batch.policies.monotone_method != BASIC:
        relate_root(tree)


@device_function
def end_tree(tree: Tree) -> None:
    tree.state.is_done, tree.state.n_listed = 1, 0
    if tree.state.n_commits == 0 and tree.params.is_xgboost == 0:
        tree.nodes[0].value = 0.0  # As in LightGBM, a tree without a split adds nothing.


@device_function
def next_split(tree: Tree) -> i64:
    """Commit all that is certain. Return the node that must be expanded to go on, or -1 when the tree is complete."""
    params, state, nodes = tree.params, tree.state, tree.nodes
    heap = tree.batch.heaps[tree.place * tree.batch.sizes.max_leaves :]
    if state.n_commits == params.max_leaves - 1:
        return -1
    if state.next_forced >= 0:
        index = i64(state.next_forced)
        if force_split(tree):
            return index
    if state.commits_at_once != 0:  # So all nodes are in the tree, and the heap is out of date.
        state.n_waiting, state.commits_at_once = 0, tree.batch.policies.is_sequential
        for index in range(state.n_nodes):
            if nodes[index].commit == 0:
                offer(state, nodes, heap, index)
    while state.n_waiting > 0 and state.n_commits < params.max_leaves - 1:
        index = best_waiting(heap)
        if nodes[index].left == 0:
            is_last = state.n_commits == params.max_leaves - 2
            if state.commits_at_once != 0 or (not is_last and children_can_split(tree, nodes[index])):
                return index
            open_children(tree, index, state.n_nodes)
            state.n_nodes += 2
        commit_best(params, state, nodes, heap)
    return -1


@device_function
def expand(tree: Tree, index: i64, task: i64) -> None:
    """Open a node's children as this task and the next, and plan their histograms.

    The smaller child is built from its rows, and the other is the parent less that one. Once the pool's kept slots have
    run out, new histograms last for one step, and both children of such a node are built from their rows. So do those
    that are not worth keeping; see `min_kept_rows`.
    """
    state, node, left, n_kept = tree.state, tree.nodes[index], tree.state.n_nodes + task, tree.batch.sizes.n_kept_slots
    open_children(tree, index, left)
    is_last = False
    if state.commits_at_once != 0:
        number_split(tree.params, tree.nodes, index, left >> 1)
        is_last = left >> 1 == tree.params.max_leaves - 2
    is_due = is_forced(tree, left) or is_forced(tree, left + 1)  # It may read a feature that its parent never searched.
    small, least = i64(2 * node.left_count > node.count), tree.batch.sizes.min_kept_rows
    slot, other_slot, subtracts = NO_SLOT, NO_SLOT, False
    if not is_last and (is_due or children_can_split(tree, node)):
        passes = least > 0 and (tree.nodes[left + small].count < least or node.depth + 2 >= tree.params.max_depth)
        slot, is_kept = state.n_used_slots + (task >> 1), node.slot < n_kept and node.count >= least
        slot = slot if slot < n_kept and not passes else n_kept + task
        other_slot, subtracts = i64(node.slot) if is_kept else n_kept + task + 1, is_kept and not is_due
    set_task(tree.tasks[task + small], left + small, slot, NO_SLOT, slot != NO_SLOT)
    is_built = other_slot != NO_SLOT and not subtracts
    set_task(tree.tasks[task + 1 - small], left + 1 - small, other_slot, slot if subtracts else NO_SLOT, is_built)
    tree.nodes[left + small].slot, tree.nodes[left + 1 - small].slot = slot, other_slot


@device_function
def open_step(tree: Tree, n_children: i64) -> None:
    """Make the expanded nodes' children the present ones."""
    state = tree.state
    state.first_child, state.n_children, state.n_tasks = state.n_nodes, n_children, n_children
    state.n_nodes += n_children
    state.n_used_slots += n_children >> 1
    if state.commits_at_once != 0:
        state.n_commits = state.n_nodes >> 1
    state.changes_costs = n_children > 0 and lowers_cost(tree)


@device_function
def goes_stale(tree: Tree, index: i64) -> bool:
    """Tell a node of a sequential step's split. Say whether it is an older leaf whose best split may now differ."""
    if tree.nodes[index].commit != 0:
        return False
    has_moved = tree.batch.policies.monotone_method != BASIC and relate_leaf(tree, index)
    return index < tree.state.first_child and (has_moved or tree.state.changes_costs != 0)


@device_function
def queue_leaf(tree: Tree, index: i64, task: i64) -> None:
    set_task(tree.tasks[task], index, tree.nodes[index].slot, NO_SLOT, False)


@device_function
def plan_one(tree: Tree) -> None:
    """Plan a step of one split, or end the tree. `plan.cl` does the same for many at once."""
    index, state = next_split(tree), tree.state
    if index < 0:
        end_tree(tree)
        return
    expand(tree, index, 0)
    open_step(tree, 2)
    state.n_used_slots -= (
        max(tree.tasks[0].slot, tree.tasks[1].slot) >= tree.batch.sizes.n_kept_slots
    )  # None was taken.
    for f in range(tree.batch.sizes.n_features if tree.batch.policies.monotone_method != BASIC else 0):
        inherit_span(tree, f)
    for index in range(state.n_nodes if tree.batch.policies.is_sequential else 0):
        if goes_stale(tree, index):
            queue_leaf(tree, index, state.n_tasks)
            state.n_tasks += 1
