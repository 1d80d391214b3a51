// Affine warps in two and three dimensions, with Pillow's filters and its rule for edges: a result whose centre lies
// outside the source is filled, and the others take the source's border to go on.
//
// Positions have 32 bits after the point. They are exact, so a window of a warp has the values that the whole has.
#pragma once

#include "reals.h"

typedef VECTOR(int64_t) Longs;
typedef VECTOR(uint64_t) Positions;

enum { MAX_TAPS = 4, BAND_LINES = 8, PLANES_AHEAD = 2 };

// Along one axis, the values that each of eight results reads.
typedef struct {
    Ints nearest, first;
    Reals weights[MAX_TAPS];
} Neighbours;

INLINE int32_t first_cell(const Axis *axis) { return (int32_t)greatest(axis->low, 0); }
INLINE int32_t last_cell(const Axis *axis) { return (int32_t)least(axis->high, axis->old) - 1; }

INLINE Longs offsets_of(const Axis *axis, Ints cells) {
    cells = __builtin_elementwise_min(__builtin_elementwise_max(cells, (Ints)first_cell(axis)), (Ints)last_cell(axis));
    return __builtin_convertvector(cells, Longs) * axis->from_stride;
}

INLINE Neighbours find_neighbours(Positions positions, int taps) {
    Neighbours found = {.nearest = __builtin_convertvector(positions >> 32, Ints)};
    const Ints fraction = __builtin_convertvector(positions, Ints);  // Negative from a half on.
    found.first = taps == 1 ? found.nearest : found.nearest - taps / 2 - (fraction >> 31);
    const Reals t = __builtin_convertvector((fraction ^ INT32_MIN) >> 8 & 0xFFFFFF, Reals) * (Real)0x1p-24, s = 1 - t;
    if (taps == 1) found.weights[0] = 1;
    if (taps == 2) found.weights[0] = s, found.weights[1] = t;
    if (taps == 4) {
        found.weights[0] = -t * s * s, found.weights[1] = s + t * s * s;
        found.weights[2] = t + t * t * s, found.weights[3] = -t * t * s;
    }
    return found;
}

// It may lie outside the source, which does no harm.
INLINE void prefetch(const char *from, int64_t offset) { __builtin_prefetch((const char *)((int64_t)from + offset)); }

// One line of the result.
typedef struct {
    Positions first[3];  // Along X, Y and Z, of its first eight pixels,
    uint64_t steps[3];   // and from each eight to the next.
    const char *fill;
    char *to;
    int64_t ahead;  // From where a result reads, to where one a few planes on will.
    int taps, z_taps;
} WarpedLine;

// Gives which of the eight pixels from `x` on lie inside the source.
INLINE Ints locate(const Planes *planes, const WarpedLine *line, int64_t x, int taps, int z_taps, Neighbours *n) {
    const Axis *axes[3] = {&planes->x, &planes->y, &planes->z};
    Ints is_inside = -1;
    for (int at = 0; at < 3; at++) {
        n[at] = find_neighbours(line->first[at] + line->steps[at] * (uint64_t)(x / LANES), at < 2 ? taps : z_taps);
        is_inside &= (n[at].nearest >= 0) & (n[at].nearest < (int32_t)axes[at]->old);
    }
    return is_inside;
}

INLINE Longs offsets_at(const Planes *planes, Ints x, Ints y, Ints z) {
    return offsets_of(&planes->x, x) + offsets_of(&planes->y, y) + offsets_of(&planes->z, z);
}

// Nearest neighbours are copied, so that every type keeps its bits. `offsets` has room for the line.
INLINE void copy_nearest(const Planes *planes, const WarpedLine *line, int64_t size, Longs *restrict offsets) {
    const int64_t width = planes->x.count, step = planes->x.to_stride, outside = INT64_MIN;
    for (int64_t x = 0; x < width; x += LANES) {
        Neighbours n[3];
        const Longs is_inside = __builtin_convertvector(locate(planes, line, x, 1, 1, n), Longs);
        offsets[x / LANES] =
            (is_inside & offsets_at(planes, n[0].nearest, n[1].nearest, n[2].nearest)) | (~is_inside & outside);
    }
    for (int64_t c = 0; c < planes->depth; c++) {
        const char *from = planes->box.from + c * planes->from_depth_stride;
        const char *fill = line->fill + (planes->ends_in_channels ? c : planes->box.channel) * size;
        char *to = line->to + c * planes->to_depth_stride;
        for (int64_t x = 0; x < width; x++) {
            const int64_t offset = ((const int64_t *)offsets)[x];
            if (x % 2) prefetch(from, offset == outside ? 0 : offset + line->ahead);
            copy_value(to + x * step, offset == outside ? fill : from + offset, size);
        }
    }
}

INLINE Reals gather_lanes(const char *from, Longs offsets, Type type) {
    Real values[LANES];
#define GATHER(type) \
    for (int lane = 0; lane < LANES; lane++) values[lane] = (Real)read_value(from + offsets[lane], type)
    if (sizeof(Real) == 4 && type == U8)
        GATHER(U8);
    else
        GATHER(type);
#undef GATHER
    return READ(Reals, values);
}

// For any type and strides, at the border and near gaps. A result is a gap if its nearest value is, and otherwise
// weighs the measured values around it. It adds in the order that `interpolate_inside` does, so that the two agree.
static Reals interpolate(const Format *format, const Planes *planes, const WarpedLine *line, int64_t x, int64_t c) {
    const Range range = range_of(format);
    const Type type = (Type)format->type;
    const char *from = planes->box.from + c * planes->from_depth_stride;
    Neighbours n[3];
    const Flags is_inside = __builtin_convertvector(locate(planes, line, x, line->taps, line->z_taps, n), Flags);
    const Reals fill =
        (Real)read_value(line->fill + (planes->ends_in_channels ? c : planes->box.channel) * format->size, type);
    if (!__builtin_reduce_or(is_inside)) return fill;
    Reals total = 0, lost = 0;
    for (int z = 0; z < line->z_taps; z++)
        for (int y = 0; y < line->taps; y++) {
            const Longs start = offsets_of(&planes->y, n[1].first + y) + offsets_of(&planes->z, n[2].first + z);
            const Reals weight = n[1].weights[y] * n[2].weights[z];
            Reals sum = 0;
            for (int k = 0; k < line->taps; k++) {
                const Reals values = gather_lanes(from, start + offsets_of(&planes->x, n[0].first + k), type);
                const Flags is_gap = (values != values) | (values == range.nodata) | (weight * n[0].weights[k] == 0);
                sum += choose(is_gap, 0, values) * n[0].weights[k], lost += choose(is_gap, weight * n[0].weights[k], 0);
            }
            total += sum * weight;
        }
    total /= 1 - lost;
    if (range.is_integer) total = round_into(total, range.least, range.greatest);
    if (range.has_gaps) {
        const Reals nearest = gather_lanes(from, offsets_at(planes, n[0].nearest, n[1].nearest, n[2].nearest), type);
        // With little but a filter's negative lobes left, the quotient would mean nothing.
        const Flags is_sound = (lost < (Real)0.9) & (total == total) & (total != range.nodata);
        total = choose(is_sound & (nearest == nearest) & (nearest != range.nodata), total, nearest);
    }
    return choose(is_inside, total, fill);
}

// Away from the border, all the channels of a line of neighbours are read together, four bytes at a time. False if any
// of the eight pixels is near the border or a gap.
INLINE bool interpolate_inside(const Planes *planes, const WarpedLine *line, int64_t x, Type type, int depth, int taps,
                               int z_taps, const Range *range, Reals *totals) {
    const int size = type == U8 ? 1 : type == F32 ? 4 : 2, words = (taps * depth * size + 3) / 4;
    const Axis *axes[3] = {&planes->x, &planes->y, &planes->z};
    const int reach[3] = {(4 * words - 1) / (depth * size), taps - 1, z_taps - 1};
    Neighbours n[3];
    locate(planes, line, x, taps, z_taps, n);
    Ints is_near = 0;
    Longs offsets = 0;
    for (int at = 0; at < 3; at++) {
        is_near |= (n[at].first < first_cell(axes[at])) | (n[at].first > last_cell(axes[at]) - reach[at]);
        offsets += __builtin_convertvector(n[at].first, Longs) * axes[at]->from_stride;
    }
    if (__builtin_reduce_or(is_near)) return false;
    for (int lane = 0; z_taps > 1 && lane < LANES; lane++) prefetch(planes->box.from, offsets[lane] + line->ahead);
    for (int c = 0; c < depth; c++) totals[c] = 0;
    for (int z = 0; z < z_taps; z++)
        for (int y = 0; y < taps; y++) {
            const char *from = planes->box.from + z * planes->z.from_stride + y * planes->y.from_stride;
            Ints bits[MAX_TAPS];
            for (int word = 0; word < words; word++)
                for (int lane = 0; lane < LANES; lane++)
                    bits[word][lane] = READ(int32_t, from + offsets[lane] + 4 * word);
#pragma clang loop unroll(full)
            for (int c = 0; c < depth; c++) {
                Reals sum = 0;
#pragma clang loop unroll(full)
                for (int k = 0; k < taps; k++) {
                    const int byte = (k * depth + c) * size;
                    Ints values = bits[byte / 4] >> 8 * (byte % 4);
                    if (type != F32) values &= (1 << 8 * (size % 4)) - 1;
                    if (type == I16) values = (values ^ 0x8000) - 0x8000;
                    sum += __builtin_convertvector(as_floats(values, type), Reals) * n[0].weights[k];
                }
                totals[c] += sum * (n[1].weights[y] * n[2].weights[z]);
            }
        }
    for (int c = 0; type != F32 && c < depth; c++) totals[c] = round_into(totals[c], range->least, range->greatest);
    return type != F32 || !__builtin_reduce_or(totals[0] != totals[0]);
}

// A `depth` of 0 stands for any, and leaves all pixels to `interpolate`.
INLINE void interpolate_line_of(const Format *format, const Planes *planes, const WarpedLine *line, Type type,
                                int depth, int taps, int z_taps, Order order, Real *restrict results) {
    const Range range = range_of(format);
    for (int64_t x = 0; x < order.width; x += LANES) {
        Reals totals[3];
        const bool is_done = depth && interpolate_inside(planes, line, x, type, depth, taps, z_taps, &range, totals);
        const bool is_whole = x + LANES <= order.width;
        Real *to = results + order.first + x * order.x_step;
        if (is_done && is_whole && depth == 3 && order.x_step == 3) {
            for (int lane = 0; lane < LANES; lane++)
                for (int c = 0; c < 3; c++) to[3 * lane + c] = totals[c][lane];
            continue;
        }
        for (int64_t c = 0; c < (depth ? depth : order.depth); c++, to += order.depth_step) {
            const Reals values = is_done ? totals[c] : interpolate(format, planes, line, x, c);
            if (is_whole && order.x_step == 1)
                WRITE(Reals, to, values);
            else
                for (int64_t lane = 0; lane < least(LANES, order.width - x); lane++)
                    to[lane * order.x_step] = values[lane];
        }
    }
}

static void interpolate_line(const Format *format, const Planes *planes, const WarpedLine *line, Order order,
                             Real *results) {
    const bool is_dense = sizeof(Real) == 4 && isnan(format->nodata) &&
                          planes->x.from_stride == order.depth * format->size &&
                          (order.depth == 1 || planes->from_depth_stride == format->size);
#define CASE(name, channels, count, z_count)                                                                           \
    if (is_dense && format->type == name && order.depth == channels && line->taps == count && line->z_taps == z_count) \
        interpolate_line_of(format, planes, line, name, channels, count, z_count, order, results);                     \
    else
#define GREY(name) CASE(name, 1, 2, 1) CASE(name, 1, 2, 2)
    CASE(U8, 3, 2, 1)
    CASE(U8, 3, 4, 1)
    CASE(U8, 1, 4, 1)
    GREY(U8) GREY(U16) GREY(I16) GREY(F32) interpolate_line_of(format, planes, line, U8, 0, 0, 0, order, results);
#undef GREY
#undef CASE
}

int64_t WITH_PRECISION(warp)(const Format *format, Planes *planes, int64_t filter, const double *matrix,
                             const char *fill, Scratch *scratch) {
    const Axis *axes[3] = {&planes->x, &planes->y, &planes->z};
    uint64_t fixed[3][4];
    for (int at = 0; at < 3; at++) {
        const Axis *axis = axes[at];
        if (greatest(axis->low, 0) >= least(axis->high, axis->old) || axis->old > INT32_MAX) return OUT_OF_BOUNDS;
        const double *row = matrix + 4 * at, centre = row[3] + (row[0] + row[1] + row[2]) / 2;
        for (int k = 0; k < 4; k++) fixed[at][k] = (uint64_t)llrint((k < 3 ? row[k] : centre) * 0x1p32);
    }
    const bool is_flat = matrix[8] == 0 && matrix[9] == 0 && matrix[10] == 1 && matrix[11] == 0;
    const int taps = filter == NEAREST ? 1 : filter == 1 ? 2 : MAX_TAPS;
    // A tilted plane cuts through many of the source's, so a volume goes by bands that stay in the cache.
    const int64_t band = is_flat ? planes->y.count : BAND_LINES;
    int64_t ahead = 0;
    for (int at = 0; at < 3; at++) ahead += llrint(matrix[4 * at + 2] * (double)PLANES_AHEAD) * axes[at]->from_stride;
    const Order order = order_of(format, planes);
    const int64_t count = order.width * order.depth;
    Real *results = (void *)reserve(scratch, (count + LANES) * (int64_t)(sizeof(Real) + 2 * sizeof(float)));
    if (!results) return NO_MEMORY;
    float *mean = (float *)(results + count);
    const Positions lanes = (Positions){0, 1, 2, 3, 4, 5, 6, 7} + (uint64_t)planes->x.first;
    int64_t steps[MAX_AXES] = {0};
    do {
        spread_normalisation(format, planes, order, mean);
        for (int64_t top = 0; top < planes->y.count; top += band)
            for (int64_t z = 0; z < planes->z.count; z++)
                for (int64_t y = top; y < least(top + band, planes->y.count); y++) {
                    WarpedLine line = {.fill = fill, .ahead = ahead, .taps = taps, .z_taps = is_flat ? 1 : taps};
                    line.to = planes->box.to + z * planes->z.to_stride + y * planes->y.to_stride;
                    for (int at = 0; at < 3; at++) {
                        line.first[at] = fixed[at][0] * lanes + fixed[at][1] * (uint64_t)(planes->y.first + y) +
                                         fixed[at][2] * (uint64_t)(planes->z.first + z) + fixed[at][3];
                        line.steps[at] = fixed[at][0] * LANES;
                    }
                    if (taps > 1 || format->mean) {
                        interpolate_line(format, planes, &line, order, results);
                        write_pixels(format, planes, order, results, mean, line.to);
                    } else if (format->size == 1)
                        copy_nearest(planes, &line, 1, (Longs *)results);
                    else
                        copy_nearest(planes, &line, format->size, (Longs *)results);
                }
    } while (advance(format, &planes->box, steps, planes->inner));
    return OK;
}
