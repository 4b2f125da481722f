// Histograms are summed in local memory, in 32-bit words. Gradients carry into the global 64-bit sums when they wrap.
// Hessians, which may do so often, carry into the upper half of the count.
// Local cell b * width + lane holds bin b of a lane. The threads of a warp visit the lanes in different orders, so they
// hit different banks whatever the bins are. The word after the cells' three planes counts the carries.

#define GRADIENT_BIAS 0x80000000u  // Signed sums start mid-word, far from wrapping.
#define NO_ROW 0xffffffffu

typedef struct {
    GLOBAL const u32 *list;  // Null for the root, whose rows are all the rows.
    GLOBAL const u8 *in_bag;  // Null unless the root has to skip rows.
    GLOBAL const float2 *gradients;
    GLOBAL i64 *carries;  // [cell]
    GLOBAL TreeState *state;
    f32 gradient_scale, hessian_scale;
    u32 start, stop;
    int limb;
    int width, n_threads;  // Constants in each kernel.
} Piece;

// WIDE is a build of its own, which takes trees of either width and is launched for each limb.
FUNCTION Sums integers_of(const Piece *piece, float2 pair) {
    if (WIDE) return f_row_limb(piece->state, pair.x, pair.y, piece->limb);
    return MAKE_STRUCT(Sums, f_fixed_gradient(pair.x, piece->gradient_scale),
                       f_fixed_hessian(pair.y, piece->hessian_scale), 1);
}

FUNCTION i64 in_limb(const Piece *piece, i64 sum) { return WIDE ? (i64)((u64)sum << (LIMB_BITS * piece->limb)) : sum; }

FUNCTION u32 row_at(const Piece *piece, u32 place) {
    if (place >= piece->stop) return NO_ROW;
    if (piece->list) return piece->list[place];
    return piece->in_bag && !piece->in_bag[place] ? NO_ROW : place;
}

FUNCTION void carry(LOCAL_POINTER u32 *sums, const Piece *piece, u32 at, u32 before, i32 added) {
    const u32 after = before + (u32)added;
    if (added > 0 ? after >= before : after <= before) return;
    const i64 wrap = added > 0 ? (i64)1 << 32 : -((i64)1 << 32);
    ATOMIC_ADD_I64(piece->carries + at, in_limb(piece, wrap));
    ATOMIC_ADD_32(&sums[3 * 256 * piece->width], 1u);
}

// What a row adds to a count, given what its hessian was added to.
FUNCTION u32 count_step(u32 before, i32 hessian) {
    const u32 unwrapped = hessian < 0 ? 1u - (1u << 16) : 1u;
    return before > ~(u32)hessian ? unwrapped + (1u << 16) : unwrapped;
}

// Add a row to the four cells whose bins are the bytes of `bins`, starting at byte `turn`.
FUNCTION void add_to_four(LOCAL_POINTER u32 *sums, const Piece *piece, const bool has_hessian, u32 bins, int first_lane,
                          int turn, i32 gradient, i32 hessian) {
    // A sum can only have wrapped if it was within the addend of its word's end.
    const u32 sign = (u32)(gradient >> 31), gradient_room = ~(((u32)gradient ^ sign) - sign);
    const u32 turned = bins >> 8 * turn | bins << (-8 * turn & 31);
    LOCAL_POINTER u32 *cells[4];
    u32 gradients[4], hessians[4];
    bool wrapped = false;
    UNROLL for (int k = 0; k < 4; k++) {
        // Counted in bytes, an address takes one multiply-add.
        const u32 offset = (turned >> 8 * k & 255) * (4 * piece->width) + 4 * ((k + turn) & 3);
        cells[k] = (LOCAL_POINTER u32 *)((LOCAL_POINTER u8 *)(sums + first_lane) + offset);
        if (has_hessian) hessians[k] = ATOMIC_ADD_32(cells[k] + 256 * piece->width, (u32)hessian);
    }
    UNROLL for (int k = 0; k < 4; k++) gradients[k] = ATOMIC_ADD_32(cells[k], (u32)gradient);
    UNROLL for (int k = 0; k < 4; k++)
        ATOMIC_ADD_32(cells[k] + 2 * 256 * piece->width, has_hessian ? count_step(hessians[k], hessian) : 1u);
    UNROLL for (int k = 0; k < 4; k++) wrapped |= (gradients[k] ^ sign) > gradient_room;
    if (!wrapped) return;
    UNROLL for (int k = 0; k < 4; k++) carry(sums, piece, (u32)(cells[k] - sums), gradients[k], gradient);
}

// A thread's 16 lanes of a row, or all 8 of a narrow tile.
FUNCTION uint4 lanes_of(const Piece *piece, GLOBAL const u8 *tile, u32 row, int first_lane) {
    GLOBAL const u8 *at = tile + (i64)(row == NO_ROW ? 0 : row) * piece->width + first_lane;
    if (piece->width >= 16) return *(GLOBAL const uint4 *)at;
    const uint2 words = *(GLOBAL const uint2 *)at;
    uint4 bins;
    bins.x = bins.z = words.x, bins.y = bins.w = words.y;
    return bins;
}

// Each thread loads its next row while it adds the present one.
FUNCTION void sum_packed(LOCAL_POINTER u32 *sums, const Piece *piece, const bool has_hessian, GLOBAL const u8 *tile) {
    const int n_lanes = piece->width < 16 ? 8 : 16, row_threads = piece->width / n_lanes;
    const int first_lane = LOCAL_ID % row_threads * n_lanes, turn = LOCAL_ID / row_threads % n_lanes;
    const u32 stride = piece->n_threads / row_threads;
    u32 place = piece->start + LOCAL_ID / row_threads;
    u32 row = row_at(piece, place), next_row = row_at(piece, place + stride);
    uint4 bins = lanes_of(piece, tile, row, first_lane);
    float2 pair = piece->gradients[row == NO_ROW ? 0 : row];
    for (; place < piece->stop; place += stride) {
        const u32 later_row = row_at(piece, place + 2 * stride);
        const uint4 next_bins = lanes_of(piece, tile, next_row, first_lane);
        const float2 next_pair = piece->gradients[next_row == NO_ROW ? 0 : next_row];
        if (row != NO_ROW) {
            const Sums own = integers_of(piece, pair);
            // words[w] is word w ^ (turn / 4). Selects keep them in registers, where a computed index would not.
            const u32 x = turn & 4 ? bins.y : bins.x, y = turn & 4 ? bins.x : bins.y;
            const u32 z = turn & 4 ? bins.w : bins.z, w = turn & 4 ? bins.z : bins.w;
            const u32 words[4] = {turn & 8 ? z : x, turn & 8 ? w : y, turn & 8 ? x : z, turn & 8 ? y : w};
            UNROLL for (int k = 0; k < n_lanes / 4; k++)
                add_to_four(sums, piece, has_hessian, words[k], first_lane + ((4 * k) ^ (turn & 12)), turn & 3,
                            (i32)own.gradient, (i32)own.hessian);
        }
        row = next_row, next_row = later_row, bins = next_bins, pair = next_pair;
    }
}

// A feature of more than 256 bins.
FUNCTION void sum_column(LOCAL_POINTER u32 *sums, const Piece *piece, const bool has_hessian, const Columns columns,
                         GLOBAL Feature *feature, u32 first_bin) {
    const u32 n_cells = 256 * piece->width;
    for (u32 place = piece->start + LOCAL_ID; place < piece->stop; place += piece->n_threads) {
        const u32 row = row_at(piece, place);
        if (row == NO_ROW) continue;
        const Sums own = integers_of(piece, piece->gradients[row]);
        const u32 cell = (u32)f_dense_bin(columns, feature, row) - first_bin;
        if (cell >= n_cells) continue;
        const i32 gradient = (i32)own.gradient, hessian = has_hessian ? (i32)own.hessian : 0;
        carry(sums, piece, cell, ATOMIC_ADD_32(&sums[cell], (u32)gradient), gradient);
        const u32 hessian_before = ATOMIC_ADD_32(&sums[n_cells + cell], (u32)hessian);
        ATOMIC_ADD_32(&sums[2 * n_cells + cell], count_step(hessian_before, hessian));
    }
}

// Read and zero a word that atomics wrote: a plain load may be served from a stale cache.
FUNCTION i64 take(GLOBAL i64 *word) {
    const i64 value = ATOMIC_ADD_I64(word, 0);
    if (value) ATOMIC_ADD_I64(word, -value);
    return value;
}

FUNCTION void reset(LOCAL_POINTER u32 *cell, int n_cells) {
    cell[0] = GRADIENT_BIAS, cell[n_cells] = cell[2 * n_cells] = 0;
}

FUNCTION Sums sums_in(LOCAL_POINTER u32 *cell, int n_cells) {
    const i32 counted = (i32)cell[2 * n_cells];
    const i64 hessian = cell[n_cells] + (counted >> 16) * ((i64)1 << 32);
    return MAKE_STRUCT(Sums, (i32)(cell[0] - GRADIENT_BIAS), hessian, counted & 0xffff);
}

FUNCTION i64 listed_by(GLOBAL TreeState *state, int limb) {
    return WIDE && limb > state->is_wide ? 0 : state->n_listed;
}

// A group's way along the line of work: it has `left` places to go from place `at` of tree t.
typedef struct {
    i64 at, left;
    i32 t, c, tile_index;  // With `start` and `stop`: the piece to sum now. c is -1 when there is none.
    u32 start, stop, is_owned;
} Walk;

FUNCTION void find_next_piece(LOCAL_POINTER Walk *walk, const Batch *batch, i64 n_tiles, i64 max_owned_rows, int limb) {
    GLOBAL TreeState *states = batch->tables.states + batch->first_tree;
    i64 at = walk->at, left = walk->left;
    int t = walk->t, c = walk->c;
    walk->c = -1;
    while (left > 0 && walk->c < 0) {
        for (; at >= n_tiles * listed_by(states + t, limb); t++, c = -1) at -= n_tiles * listed_by(states + t, limb);
        GLOBAL Task *children = batch->tasks + t * batch->sizes.max_tasks;
        if (c < 0) {
            c = 0;
            for (int size = states[t].n_children; size > 1; size -= size / 2)
                if (n_tiles * children[c + size / 2].list_start <= at) c += size / 2;
        }
        while (n_tiles * children[c].list_end <= at) c++;
        const i64 span = children[c].list_end - children[c].list_start, within = at - n_tiles * children[c].list_start;
        const i64 tile_index = within / span, from = within - tile_index * span;
        const bool is_owned = span <= FLUSH_COST + max_owned_rows;  // By the group whose stretch it starts in.
        const i64 reach = min_i64(from + left, max_i64(from, FLUSH_COST) + MAX_PIECE_ROWS);
        const i64 to = is_owned ? span : min_i64(reach, span);
        at += to - from, left -= to - from;
        if (is_owned ? from > 0 : to <= FLUSH_COST) continue;
        walk->is_owned = is_owned;
        walk->t = t, walk->c = c, walk->tile_index = (i32)tile_index;
        walk->start = (u32)max_i64(from - FLUSH_COST, 0), walk->stop = (u32)(to - FLUSH_COST);
    }
    walk->at = at, walk->left = left;
}

// Add the listed rows of every tree's children to their histograms, which must be clear unless they are owned.
// The work is one line, by tree, child, tile and row, on which each tile of a child first takes FLUSH_COST places.
// Groups take equal stretches of it.
FUNCTION void build_tiles(const Batch *batch, const Tiles tiles, i64 n_trees, i64 max_owned_rows, int limb,
                          const int width, const int n_threads, LOCAL_POINTER u32 *sums, LOCAL_POINTER Walk *walk) {
    GLOBAL TreeState *states = batch->tables.states + batch->first_tree;
    const int tile_cells = 256 * width;
    const i32 touched = touch(states, n_trees * sizeof(TreeState)) ^ touch(batch->params, sizeof(TreeParams)) ^
                        touch(batch->tasks, min_i64(batch->sizes.max_tasks, 128) * sizeof(Task)) ^
                        touch(tiles.tiles, tiles.n_tiles * sizeof(Tile));
    UNROLL for (int k = 0; k < tile_cells / n_threads; k++) reset(sums + k * n_threads + LOCAL_ID, tile_cells);
    if (LOCAL_ID < THREADS) sums[3 * tile_cells + LOCAL_ID] = LOCAL_ID ? touched : 0;
    if (LOCAL_ID == 0) {
        i64 length = 0;
        for (int t = 0; t < n_trees; t++) length += tiles.n_tiles * listed_by(states + t, limb);
        const i64 share = max_i64((length + N_GROUPS - 1) / N_GROUPS, MIN_SHARE);
        walk->at = GROUP_ID * share, walk->left = min_i64(share, length - GROUP_ID * share), walk->t = 0, walk->c = -1;
        find_next_piece(walk, batch, tiles.n_tiles, max_owned_rows, limb);
    }
    BARRIER();
    u32 n_wraps = 0;
    while (walk->c >= 0) {
        const Tree tree = f_tree_of(*batch, walk->t);
        GLOBAL Task *task = tree.tasks + walk->c;
        GLOBAL Tile *tile = tiles.tiles + walk->tile_index;
        const i64 n_cells = batch->sizes.n_cells, tile_number = walk->t * tiles.n_per_tree + walk->tile_index;
        GLOBAL const u8 *bins = tiles.bins + tile_number * batch->columns.n_rows * width;
        GLOBAL i64 *histogram = histogram_of(&tree, task->slot) + tile->first_cell;
        const bool has_hessian = WIDE || !tree.params->is_constant_hessian, is_owned = walk->is_owned;
        const Piece piece = {task->node == 0 ? (GLOBAL u32 *)0 : f_row_list_of(tree) + task->list_start,
                             tree.params->has_bag ? batch->in_bag + tree.params->bag_start : (GLOBAL u8 *)0,
                             (GLOBAL const float2 *)f_gradients_of(tree),
                             is_owned ? tiles.carries + GROUP_ID * tile_cells : histogram,
                             tree.state, tree.state->gradient_scale, tree.state->hessian_scale,
                             walk->start, walk->stop, limb, width, n_threads};
        const i64 node_count = tree.nodes[task->node].count;  // These two load while the rows are summed.
        const f32 first_hessian = piece.gradients[0].y;
        if (tile->feature >= 0)
            sum_column(sums, &piece, has_hessian, batch->columns, tree.features + tile->feature, tile->first_bin);
        else if (has_hessian) sum_packed(sums, &piece, true, bins);
        else sum_packed(sums, &piece, false, bins);
        const i64 each_hessian = has_hessian ? 0 : f_fixed_hessian(first_hessian, piece.hessian_scale);
        const bool is_apart = node_count > MAX_PACKED_ROWS || tree.state->is_wide;
        BARRIER();
        if (LOCAL_ID == 0) find_next_piece(walk, batch, tiles.n_tiles, max_owned_rows, limb);
        const bool holds_carries = is_owned && sums[3 * tile_cells] != n_wraps;
        n_wraps = sums[3 * tile_cells];
        for (int cell = LOCAL_ID, n_used = tile->n_cells; cell < n_used; cell += n_threads) {
            const Sums own = sums_in(sums + cell, tile_cells);
            reset(sums + cell, tile_cells);
            const i64 gradient = in_limb(&piece, own.gradient) + (holds_carries ? take(piece.carries + cell) : 0);
            const i64 hessian = in_limb(&piece, own.hessian + own.count * each_hessian);
            const i64 counted = (i64)((u64)hessian << COUNT_BITS) + (limb ? 0 : own.count);
            if (is_owned) {
                histogram[cell] = gradient, histogram[n_cells + cell] = counted;
                if (is_apart) histogram[2 * n_cells + cell] = hessian;
            } else if (own.count) {
                ATOMIC_ADD_I64(histogram + cell, gradient);
                ATOMIC_ADD_I64(histogram + n_cells + cell, counted);
                if (is_apart) ATOMIC_ADD_I64(histogram + 2 * n_cells + cell, hessian);
            }
        }
        BARRIER();
    }
}

// Grid: as many groups as can run at once.
#define BUILDING BATCH, PARAMETERS_Tiles(tiles), i64 n_trees, i64 max_owned_rows, i64 limb
#define BUILD(width, n_threads)                                    \
    UNPACK_Batch(batch);                                           \
    UNPACK_Tiles(tiles);                                           \
    LARGE_LOCAL(u32, sums, 3 * 256 * width + THREADS);             \
    LOCAL Walk walk;                                               \
    build_tiles(&batch, tiles, n_trees, max_owned_rows, WIDE ? (int)limb : 0, width, n_threads, sums, &walk)

KERNEL void GROUP_OF(BUILDERS, 1) build_histograms(BUILDING) { BUILD(TILE_WIDTH, BUILDERS); }

KERNEL void GROUP_OF(THREADS, 4) build_narrow(BUILDING) { BUILD(NARROW_WIDTH, THREADS); }
