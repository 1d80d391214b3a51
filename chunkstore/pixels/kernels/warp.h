// Affine warps in two and three dimensions, with Pillow's filters and its rule for edges: a result whose centre lies
// outside the source is filled, and the others take the source's border to go on.
//
// Positions have 32 bits after the point. They are exact, so a window of a warp has the values that the whole has.
#pragma once

#include "reals.h"

typedef VECTOR(int64_t) Longs;
typedef VECTOR(uint64_t) Positions;

enum { MAX_TAPS = 4 };

// Along one axis, the values that each of eight results reads.
typedef struct {
    Longs offsets[MAX_TAPS];
    Reals weights[MAX_TAPS];
    Ints cells;  // Of the nearest.
} Neighbours;

INLINE Longs offsets_of(const Axis *axis, Ints cells) {
    const Ints low = (int32_t)greatest(axis->low, 0), high = (int32_t)least(axis->high, axis->old) - 1;
    cells = __builtin_elementwise_min(__builtin_elementwise_max(cells, low), high);
    return __builtin_convertvector(cells, Longs) * axis->from_stride;
}

INLINE Neighbours find_neighbours(const Axis *axis, Positions positions, int taps) {
    Neighbours found;
    found.cells = __builtin_convertvector(positions >> 32, Ints);
    const Ints fraction = __builtin_convertvector(positions, Ints);  // Negative from a half on.
    const Ints before = taps == 1 ? found.cells : found.cells - taps / 2 - (fraction >> 31);
    for (int k = 0; k < taps; k++) found.offsets[k] = offsets_of(axis, before + k);
    const Reals t = __builtin_convertvector((fraction ^ INT32_MIN) >> 8 & 0xFFFFFF, Reals) * (Real)0x1p-24, s = 1 - t;
    if (taps == 1) found.weights[0] = 1;
    if (taps == 2) found.weights[0] = s, found.weights[1] = t;
    if (taps == 4) {
        found.weights[0] = -t * s * s, found.weights[1] = s + t * s * s;
        found.weights[2] = t + t * t * s, found.weights[3] = -t * t * s;
    }
    return found;
}

INLINE Reals gather_lanes(const char *from, Longs offsets, Type type) {
    Ints bits;
    Reals values;
#define GATHER(name, type)                                                                      \
    case name:                                                                                  \
        for (int lane = 0; lane < LANES; lane++) bits[lane] = READ(type, from + offsets[lane]); \
        return __builtin_convertvector(as_floats(bits, name), Reals);
    switch (sizeof(Real) == 4 ? type : F64) {
        GATHER(U8, uint8_t)
        GATHER(U16, uint16_t)
        GATHER(I16, int16_t)
        GATHER(F32, int32_t)
        default:
#pragma clang loop unroll(disable)
            for (int lane = 0; lane < LANES; lane++) values[lane] = (Real)read_value(from + offsets[lane], type);
            return values;
    }
#undef GATHER
}

// Where a gap is near. A result is a gap if its nearest value is, and otherwise weighs the values around it.
static Reals interpolate_across_gaps(const Planes *planes, const char *from, const Neighbours *n, int taps, int z_taps,
                                     Type type, const Range *range) {
    const Longs offsets =
        offsets_of(&planes->x, n[0].cells) + offsets_of(&planes->y, n[1].cells) + offsets_of(&planes->z, n[2].cells);
    const Reals nearest = gather_lanes(from, offsets, type);
    Reals total = 0, weight = 0;
    for (int at = 0; at < taps * taps * z_taps; at++) {
        const int x = at % taps, y = at / taps % taps, z = at / taps / taps;
        const Reals values = gather_lanes(from, n[0].offsets[x] + n[1].offsets[y] + n[2].offsets[z], type);
        const Reals own = n[0].weights[x] * n[1].weights[y] * n[2].weights[z];
        const Flags counts = (values == values) & (values != range->nodata) & (own != 0);
        total += choose(counts, own * values, 0), weight += choose(counts, own, 0);
    }
    total /= weight;
    if (range->is_integer) total = round_into(total, range->least, range->greatest);
    // With little but a filter's negative lobes left, the quotient would mean nothing.
    const Flags is_sound = (weight > (Real)0.1) & (total == total) & (total != range->nodata);
    return choose(is_sound & (nearest == nearest) & (nearest != range->nodata), total, nearest);
}

INLINE Reals interpolate(const Planes *planes, const char *from, const Neighbours *n, int taps, int z_taps, Type type,
                         const Range *range) {
    Reals total = 0;
    Flags has_gap = 0;
    for (int z = 0; z < z_taps; z++)
        for (int y = 0; y < taps; y++) {
            Reals line = 0;
            for (int x = 0; x < taps; x++) {
                const Reals values = gather_lanes(from, n[2].offsets[z] + n[1].offsets[y] + n[0].offsets[x], type);
                line += values * n[0].weights[x], has_gap |= values == range->nodata;
            }
            total += line * (n[1].weights[y] * n[2].weights[z]);
        }
    if (range->is_integer) total = round_into(total, range->least, range->greatest);
    if (range->has_gaps && __builtin_reduce_or(has_gap | (total != total) | (total == range->nodata)))
        return interpolate_across_gaps(planes, from, n, taps, z_taps, type, range);
    return total;
}

// One line of the result.
typedef struct {
    Positions first[3];  // Along X, Y and Z, of its first eight pixels,
    uint64_t steps[3];   // and from each eight to the next.
    const char *fill;
    char *to;
} WarpedLine;

INLINE Ints find_all_neighbours(const Planes *planes, const WarpedLine *line, int64_t x, int taps, int z_taps,
                                Neighbours *n) {
    const Axis *axes[3] = {&planes->x, &planes->y, &planes->z};
    Ints is_inside = -1;
    for (int at = 0; at < 3; at++) {
        n[at] = find_neighbours(axes[at], line->first[at] + line->steps[at] * (uint64_t)(x / LANES),
                                at < 2 ? taps : z_taps);
        is_inside &= (n[at].cells >= 0) & (n[at].cells < (int32_t)axes[at]->old);
    }
    return is_inside;
}

// Nearest neighbours are copied, so that every type keeps its bits.
INLINE void copy_nearest(const Planes *planes, const WarpedLine *line, int64_t size) {
    const int64_t width = planes->x.count, step = planes->x.to_stride;
    for (int64_t x = 0; x < width; x += LANES) {
        Neighbours n[3];
        const Longs is_inside = __builtin_convertvector(find_all_neighbours(planes, line, x, 1, 1, n), Longs);
        const Longs sources = n[0].offsets[0] + n[1].offsets[0] + n[2].offsets[0] + (int64_t)planes->box.from;
        for (int64_t c = 0; c < planes->depth; c++) {
            const Longs fill = (int64_t)line->fill + (planes->ends_in_channels ? c : planes->box.channel) * size;
            const Longs from = (is_inside & (sources + c * planes->from_depth_stride)) | (~is_inside & fill);
            char *to = line->to + x * step + c * planes->to_depth_stride;
            for (int64_t lane = 0; lane < least(LANES, width - x); lane++)
                copy_value(to + lane * step, (const char *)from[lane], size);
        }
    }
}

INLINE void interpolate_line(const Format *format, const Planes *planes, const WarpedLine *line, int taps, int z_taps,
                             Order order, Real *restrict results) {
    const Range range = range_of(format);
    const Type type = (Type)format->type;
    for (int64_t x = 0; x < order.width; x += LANES) {
        Neighbours n[3];
        const Flags is_inside = __builtin_convertvector(find_all_neighbours(planes, line, x, taps, z_taps, n), Flags);
        for (int64_t c = 0; c < order.depth; c++) {
            const int64_t channel = planes->ends_in_channels ? c : planes->box.channel;
            Reals values = (Real)read_value(line->fill + channel * format->size, type);
            if (__builtin_reduce_or(is_inside)) {
                const char *from = planes->box.from + c * planes->from_depth_stride;
                values = choose(is_inside, interpolate(planes, from, n, taps, z_taps, type, &range), values);
            }
            Real *to = results + order.first + x * order.x_step + c * order.depth_step;
            if (order.x_step == 1 && x + LANES <= order.width)
                WRITE(Reals, to, values);
            else
                for (int64_t lane = 0; lane < least(LANES, order.width - x); lane++)
                    to[lane * order.x_step] = values[lane];
        }
    }
}

static void warp_line(const Format *format, const Planes *planes, const WarpedLine *line, int taps, int z_taps,
                      Order order, Real *results, const float *mean) {
    if (taps == 1 && !format->mean) {
        if (format->size == 1)
            copy_nearest(planes, line, 1);
        else
            copy_nearest(planes, line, format->size);
        return;
    }
    if (sizeof(Real) == 4 && taps == 2 && z_taps == 1)
        interpolate_line(format, planes, line, 2, 1, order, results);
    else if (sizeof(Real) == 4 && taps == 2)
        interpolate_line(format, planes, line, 2, 2, order, results);
    else
        interpolate_line(format, planes, line, taps, z_taps, order, results);
    write_pixels(format, planes, order, results, mean, line->to);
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
    const Order order = order_of(format, planes);
    const int64_t count = order.width * order.depth;
    Real *results = (void *)reserve(scratch, count * (int64_t)(sizeof(Real) + 2 * sizeof(float)));
    if (!results) return NO_MEMORY;
    float *mean = (float *)(results + count);
    const Positions lanes = (Positions){0, 1, 2, 3, 4, 5, 6, 7} + (uint64_t)planes->x.first;
    int64_t steps[MAX_AXES] = {0};
    do {
        spread_normalisation(format, planes, order, mean);
        for (int64_t z = 0; z < planes->z.count; z++)
            for (int64_t y = 0; y < planes->y.count; y++) {
                WarpedLine line = {.fill = fill};
                line.to = planes->box.to + z * planes->z.to_stride + y * planes->y.to_stride;
                for (int at = 0; at < 3; at++) {
                    line.first[at] = fixed[at][0] * lanes + fixed[at][1] * (uint64_t)(planes->y.first + y) +
                                     fixed[at][2] * (uint64_t)(planes->z.first + z) + fixed[at][3];
                    line.steps[at] = fixed[at][0] * LANES;
                }
                warp_line(format, planes, &line, taps, is_flat ? 1 : taps, order, results, mean);
            }
    } while (advance(format, &planes->box, steps, planes->inner));
    return OK;
}
