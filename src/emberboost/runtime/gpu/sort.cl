// Merge sort of columns of floats, NaNs last. `Bits` is the unsigned integer of their width.
// A work-group of THREADS writes one tile of a column, and a thread ITEMS places of it, which it holds in registers.
// Grid: a group for each tile of each column; the columns begin `first_*` values into their buffers.

#define TILE (THREADS * ITEMS)
#define HELD (TILE + ITEMS + 1)  // A merge looks past the end of its runs.
#define TOP_BIT ((Bits)1 << (8 * sizeof(Bits) - 1))
#define INFINITE_BITS (sizeof(Bits) == 4 ? (Bits)0x7f800000u : (Bits)0x7ff0000000000000ul)
#define LAST_KEY (~(Bits)0)

// Keys order as their floats do.
FUNCTION Bits key_of(Bits x) { return (x & ~TOP_BIT) > INFINITE_BITS ? LAST_KEY : x & TOP_BIT ? ~x : x | TOP_BIT; }
FUNCTION Bits float_of(Bits key) { return key & TOP_BIT ? key ^ TOP_BIT : ~key; }

// Set `from_left` to how many of a merge's first `done` places its left run fills.
#define FIND_SPLIT(from_left, read, left, n_left, right, n_right, done)                      \
    from_left = done > n_right ? done - n_right : 0;                                         \
    for (int high = done < n_left ? done : n_left; from_left < high;) {                      \
        const int middle = from_left + (high - from_left) / 2;                               \
        if (read((left)[middle]) <= read((right)[done - 1 - middle])) from_left = middle + 1; \
        else high = middle;                                                                  \
    }

// Fill `own` from place `done` of the merge of two runs that lie side by side from `start`.
FUNCTION void merge_own(LOCAL_POINTER const Bits *held, int start, int n_left, int n_right, int done, Bits *own) {
    const int left_end = start + n_left, right_end = left_end + n_right;
    int from_left;
    FIND_SPLIT(from_left, (Bits), held + start, n_left, held + left_end, n_right, done)
    int a = start + from_left, b = left_end + done - from_left;
    Bits left = held[a], right = held[b];
    UNROLL for (int i = 0; i < ITEMS; i++) {
        const bool takes_right = b < right_end && (a >= left_end || right < left);
        own[i] = takes_right ? right : left;
        a += !takes_right, b += takes_right;
        const Bits next = held[takes_right ? b : a];
        left = takes_right ? left : next, right = takes_right ? next : right;
    }
}

#define LOAD_TILE(value_at_i)                                                  \
    UNROLL for (int step = 0; step <= ITEMS; step++) {                         \
        const int i = step * THREADS + LOCAL_ID;                               \
        if (i < HELD) held[i] = i < size ? key_of(value_at_i) : LAST_KEY;      \
    }

#define SHARE_OWN()                                                           \
    BARRIER();                                                                \
    UNROLL for (int i = 0; i < ITEMS; i++) held[LOCAL_ID * ITEMS + i] = own[i]; \
    BARRIER();

// Sort each tile. The target may be the source.
KERNEL void GROUP_OF(THREADS, 2) sort_tiles(GLOBAL const Bits *source, i64 first_source, GLOBAL Bits *target,
                                            i64 first_target, i64 column_size, i64 n_tiles) {
    LOCAL Bits held[HELD];
    const i64 offset = (i64)(GROUP_ID % (int)n_tiles) * TILE, start = GROUP_ID / (int)n_tiles * column_size + offset;
    const int size = (int)min_i64(TILE, column_size - offset);
    LOAD_TILE(source[first_source + start + i])
    BARRIER();
    Bits own[ITEMS];
    UNROLL for (int i = 0; i < ITEMS; i++) own[i] = held[LOCAL_ID * ITEMS + i];
    UNROLL for (int sweep = 0; sweep < ITEMS; sweep++) {
        UNROLL for (int pair = 0; pair < ITEMS / 2; pair++) {  // ITEMS is odd.
            const int i = 2 * pair + (sweep & 1);
            const Bits a = own[i], b = own[i + 1];
            own[i] = a < b ? a : b, own[i + 1] = a < b ? b : a;
        }
    }
    for (int team = 1; team < THREADS; team *= 2) {  // The threads that hold one run.
        SHARE_OWN()
        const int member = LOCAL_ID & (2 * team - 1);
        merge_own(held, (LOCAL_ID - member) * ITEMS, team * ITEMS, team * ITEMS, member * ITEMS, own);
    }
    SHARE_OWN()
    for (int i = LOCAL_ID; i < size; i += THREADS) target[first_target + start + i] = float_of(held[i]);
}

// Merge each pair of sorted runs of `width` values, a whole number of tiles.
KERNEL void GROUP_OF(THREADS, 2) merge_tiles(GLOBAL const Bits *source, i64 first_source, GLOBAL Bits *target,
                                             i64 first_target, i64 column_size, i64 n_tiles, i64 width) {
    LOCAL Bits held[HELD];
    LOCAL int splits[2];  // Of the tile's start and end.
    const i64 column = GROUP_ID / (int)n_tiles * column_size, offset = (i64)(GROUP_ID % (int)n_tiles) * TILE;
    const int size = (int)min_i64(TILE, column_size - offset), before = (int)(offset % (2 * width));
    const i64 rest = column_size - (offset - before);
    const int n_left = (int)min_i64(width, rest), n_right = (int)min_i64(width, rest - n_left);
    GLOBAL const Bits *left = source + first_source + column + (offset - before);
    if (LOCAL_ID < 2) {
        const int done = before + LOCAL_ID * size;
        int from_left;
        FIND_SPLIT(from_left, key_of, left, n_left, left + n_left, n_right, done)
        splits[LOCAL_ID] = from_left;
    }
    BARRIER();
    const int own_left = splits[1] - splits[0], to_left = splits[0], to_right = n_left + before - splits[1];
    LOAD_TILE(left[i + (i < own_left ? to_left : to_right)])
    BARRIER();
    Bits own[ITEMS];
    merge_own(held, 0, own_left, size - own_left, (int)min_i64(LOCAL_ID * ITEMS, size), own);
    SHARE_OWN()
    for (int i = LOCAL_ID; i < size; i += THREADS) target[first_target + column + offset + i] = float_of(held[i]);
}
