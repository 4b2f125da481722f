// Turn a block of values into bins, as `bin_value` does.
// In:   block, which holds `n_first` sampled rows ahead of the others.
// Out:  job.planes[plane, job.first_row + row], for the job's features.
// Grid: groups of THREADS. Each takes LANES features, and strides over tiles of ROWS rows.
// Why:  neighbouring threads take neighbouring features, so they read one stretch of a row, and search tables that lie
//       in different banks of local memory. The bins are then turned, to be written along their planes.

#define N_PROBES 256

// Where the leading bits of two values differ, these order as the values do.
FUNCTION u32 rough_key(f64 value) {
    const u32 bits = (u32)(bits_of(value + 0.0) >> 32);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

KERNEL void GROUP_OF(THREADS, 4) bin_values(PARAMETERS_Matrix(block), PARAMETERS_Binning(job), GLOBAL i64 *sampled,
                                            i64 n_first) {
    LOCAL u32 probes[N_PROBES * LANES];  // [probe, feature]: every `span`-th edge, and then a key above all.
    LOCAL u32 found[LANES * (ROWS + 2)];  // [feature, row], padded to spread over the banks.
    LOCAL i32 places[ROWS];
    UNPACK_Matrix(block);
    UNPACK_Binning(job);
    const int n_groups = (int)(job.stop_feature - job.first_feature + LANES - 1) / LANES, lane = LOCAL_ID % LANES;
    const i64 first = job.first_feature + GROUP_ID % n_groups * LANES;
    const int n_own = (int)min_i64(LANES, job.stop_feature - first);
    GLOBAL Feature *feature = job.features + first + (lane < n_own ? lane : 0);
    const i64 first_edge = feature->first_edge;
    const i64 origin = (feature->column - job.first_column) * block.column_stride;
    const int n_edges = feature->n_edges, span = n_edges / N_PROBES + 1, nan_bin = feature->nan_bin;
    const bool is_numeric = feature->categorical_index < 0;
    for (int probe = LOCAL_ID / LANES; probe < N_PROBES; probe += THREADS / LANES) {
        const i64 edge = (i64)(probe + 1) * span - 1;
        probes[probe * LANES + lane] = edge < n_edges ? rough_key(job.edges[first_edge + edge]) : ~0u;
    }
    const i64 stride = (i64)(N_GROUPS / n_groups) * ROWS;
    for (i64 start = (i64)(GROUP_ID / n_groups) * ROWS; start < block.n_rows; start += stride) {
        const int size = (int)min_i64(ROWS, block.n_rows - start);
        if (LOCAL_ID < size) {
            const i64 row = start + LOCAL_ID;
            places[LOCAL_ID] = (i32)(n_first ? f_place_after_sample(row, block.n_rows, sampled, n_first) : row);
        }
        BARRIER();
        for (int row = LOCAL_ID / LANES; row < size; row += THREADS / LANES) {
            const f64 value = f_snapped(f_read_value(block, origin + places[row] * block.row_stride));
            const u32 key = rough_key(value);
            int at = lane;
            UNROLL for (int step = N_PROBES / 2 * LANES; step >= LANES; step /= 2) {
                at += probes[at + step - LANES] < key ? step : 0;
            }
            int b = at / LANES * span;
            if (value != value) b = nan_bin;
            else if (!is_numeric) b = (int)f_bin_value(feature, job.edges, job.category_bins, value);
            else if (probes[at] == key) b += (int)f_count_below(job.edges, first_edge + b, n_edges - b, value);
            else if (span > 1)
                b += (int)f_count_below(job.edges, first_edge + b, min_i64(span - 1, n_edges - b), value);
            found[lane * (ROWS + 2) + row] = b;
        }
        BARRIER();
        for (int f = LOCAL_ID / 32; f < n_own; f += THREADS / 32) {
            const int n_planes = job.features[first + f].n_planes;
            GLOBAL u8 *plane = job.planes + job.features[first + f].first_plane * job.n_rows + job.first_row + start;
            for (int byte = 0; byte < n_planes; byte++, plane += job.n_rows) {
                for (int row = LOCAL_ID % 32; row < size; row += 32)
                    plane[row] = (u8)(found[f * (ROWS + 2) + row] >> 8 * byte);
            }
        }
    }
}
