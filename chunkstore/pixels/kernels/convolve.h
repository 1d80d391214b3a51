// Antialiased resampling, in the precision `Real`.
//
// Lines are filtered first, and as in Pillow integers are rounded and clipped before the columns are. Eight lines at
// a time are transposed, so that each is a lane and all share their weights. The filtered lines wait in a ring, which
// stays in the cache, until the rows of the result have used them.
#include "reals.h"

// Every result has `length` weights, some of them perhaps zero, for the values from its start on.
typedef struct {
    int64_t length, low, high;  // The last two bound what all results read.
    int64_t *starts, *centres;
    Real *weights;
} Taps;

static double weight_at(double distance, int64_t radius) {
    const double x = fabs(distance), pi = 3.14159265358979323846;
    if (x >= (double)radius) return 0;
    if (radius == 1) return 1 - x;
    if (radius == 2) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
    return x == 0 ? 1 : 3 * sin(pi * x) * sin(pi * x / 3) / (pi * pi * x * x);
}

INLINE double stretch_of(const Axis *axis) { return fmax((double)axis->old / (double)axis->new, 1); }

// The values that one result reads, and the centre of that result among them.
INLINE double reach(const Axis *axis, int64_t radius, int64_t at, int64_t *low, int64_t *high) {
    const double centre = ((double)(axis->first + at) + 0.5) * ((double)axis->old / (double)axis->new);
    const double support = axis->old == axis->new ? 0.5 : (double)radius *stretch_of(axis);
    *low = greatest((int64_t)(centre - support + 0.5), 0);
    *high = least((int64_t)(centre + support + (axis->old == axis->new ? 0 : 0.5)), axis->old);
    return centre;
}

static Taps measure_taps(const Axis *axis, int64_t radius) {
    Taps taps = {0};
    for (int64_t at = 0, low; at < axis->count; at++) {
        reach(axis, radius, at, &low, &taps.high);
        if (!at) taps.low = low;
        taps.length = greatest(taps.length, taps.high - low);
    }
    return taps;
}

static void weigh_taps(const Axis *axis, int64_t radius, Taps *taps) {
    const double narrowing = 1 / stretch_of(axis);
    for (int64_t at = 0, low, high; at < axis->count; at++) {
        const double centre = reach(axis, radius, at, &low, &high);
        const int64_t start = least(low, taps->high - taps->length);
        Real *weights = taps->weights + at * taps->length;
        double total = 0;
        for (int64_t k = start; k < start + taps->length; k++) {
            const double weight = k < low || k >= high ? 0 : weight_at(((double)k + 0.5 - centre) * narrowing, radius);
            weights[k - start] = (Real)weight;
            total += weight;
        }
        for (int64_t k = 0; k < taps->length; k++) weights[k] /= (Real)total;
        taps->starts[at] = start - taps->low;
        taps->centres[at] = least((int64_t)centre, high - 1) - start;
    }
}

INLINE void transpose(Reals *v) {
    Reals t[LANES];
    for (int i = 0; i < LANES; i += 2) {
        t[i] = SHUFFLE(v[i], v[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        t[i + 1] = SHUFFLE(v[i], v[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int i = 0; i < LANES; i += 2) {
        const int from = i / 4 * 4 + i / 2 % 2;
        v[i] = SHUFFLE(t[from], t[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        v[i + 1] = SHUFFLE(t[from], t[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    for (int i = 0; i < LANES / 2; i++) {
        t[i] = SHUFFLE(v[i], v[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        t[i + 4] = SHUFFLE(v[i], v[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
    for (int i = 0; i < LANES; i++) v[i] = t[i];
}

// For a result that a gap has reached. It is a gap if its nearest value is, and otherwise weighs the values around it.
static Real bridge_gaps(const Real *const *values, int64_t offset, const Real *weights, int64_t length, int64_t centre,
                        const Range *range) {
    const Real nearest = values[centre][offset];
    if (isnan(nearest)) return nearest;
    Real total = 0, weight = 0;
    for (int64_t k = 0; k < length; k++)
        if (weights[k] != 0 && !isnan(values[k][offset])) total += weights[k] * values[k][offset], weight += weights[k];
    Real result = total / weight;
    if (range->is_integer) result = round_into(result, range->least, range->greatest)[0];
    // With little but a filter's negative lobes left, the quotient would mean nothing.
    return weight < weights[centre] / 2 || isnan(result) || result == range->nodata ? nearest : result;
}

INLINE void read_strip_of(const char *const *lines, int64_t count, int64_t ahead, Type type, int64_t size,
                          Reals *strip) {
    for (int64_t next = 0; next < count; next += LANES) {
        const int64_t at = least(next, count - LANES);  // The last vector overlaps the one before.
        // The lines of the next strip lie apart, so the processor would not fetch them by itself.
        for (int64_t part = 0; part < size; part++)
            __builtin_prefetch(lines[next / LANES % LANES] + ahead + (next / CACHE_LINE * size + part) * CACHE_LINE);
        Reals v[LANES];
        for (int lane = 0; lane < LANES; lane++)
            v[lane] = __builtin_convertvector(as_floats(read_lanes(lines[lane] + at * size, type), type), Reals);
        transpose(v);
        for (int lane = 0; lane < LANES; lane++) strip[at + lane] = v[lane];
    }
}

INLINE void read_strided_strip(const Planes *planes, const char *const *lines, int64_t width, Type type, Reals *strip) {
    for (int64_t x = 0; x < width; x++)
        for (int64_t c = 0; c < planes->depth; c++) {
            const int64_t offset = x * planes->x.from_stride + c * planes->from_depth_stride;
            Reals values;
            for (int lane = 0; lane < LANES; lane++) values[lane] = (Real)read_value(lines[lane] + offset, type);
            *strip++ = values;
        }
}

// Where the lines are columns of RGB bytes, as when those are filtered first, eight of them lie side by side.
INLINE void read_strip_of_columns(const char *from, int64_t step, int64_t width, Reals *strip) {
    for (int64_t x = 0; x < width; x++, from += step) {
        Ints v[3] = {read_lanes(from, U8), read_lanes(from + LANES, U8), read_lanes(from + 2 * LANES, U8)};
        split_channels(v, 3);
        for (int c = 0; c < 3; c++) *strip++ = __builtin_convertvector(v[c], Reals);
    }
}

// Eight lines, with each value of theirs in a vector.
static void read_strip(const Format *format, const Planes *planes, const char *const *lines, int64_t width,
                       const Range *range, Reals *strip) {
    const int64_t count = width * planes->depth;
    const Type type = (Type)format->type;
    const bool is_dense = sizeof(Real) == 4 && count >= LANES &&
                          planes->x.from_stride == planes->depth * format->size &&
                          (planes->depth == 1 || planes->from_depth_stride == format->size);
    if (is_dense && type == U8)
        read_strip_of(lines, count, LANES * planes->y.from_stride, U8, 1, strip);
    else if (is_dense && type == U16)
        read_strip_of(lines, count, LANES * planes->y.from_stride, U16, 2, strip);
    else if (is_dense && type == I16)
        read_strip_of(lines, count, LANES * planes->y.from_stride, I16, 2, strip);
    else if (is_dense && type == F32)
        read_strip_of(lines, count, LANES * planes->y.from_stride, F32, 4, strip);
    else if (type == U8 && planes->depth == 3 && planes->from_depth_stride == 1 && planes->y.from_stride == 3 &&
             lines[LANES - 1] == lines[0] + 3 * (LANES - 1))
        read_strip_of_columns(lines[0], planes->x.from_stride, width, strip);
    else if (type == U8)
        read_strided_strip(planes, lines, width, U8, strip);
    else
        read_strided_strip(planes, lines, width, type, strip);
    if (!isnan(range->nodata))
        for (int64_t at = 0; at < count; at++) strip[at] = choose(strip[at] == range->nodata, (Real)NAN, strip[at]);
}

INLINE void filter_strip_of(const Reals *strip, const Taps *taps, int64_t length, Order order, int64_t channels,
                            const Range range, Reals *filtered) {
    const int64_t depth = channels ? channels : order.depth, together = channels ? channels : 1;
    const int64_t *starts = taps->starts;
    const Real *weights = taps->weights;
    for (int64_t x = 0; x < order.width; x++, weights += length)
        for (int64_t first = 0; first < depth; first += together) {
            const Reals *values = strip + starts[x] * depth + first;
            Reals totals[3];
            for (int64_t c = 0; c < together; c++) totals[c] = values[c] * weights[0];
            for (int64_t k = 1; k < length; k++)
                for (int64_t c = 0; c < together; c++) totals[c] += values[k * depth + c] * weights[k];
            for (int64_t c = 0; c < together; c++)
                filtered[order.first + x * order.x_step + (first + c) * order.depth_step] =
                    range.is_integer ? round_into(totals[c], range.least, range.greatest) : totals[c];
        }
}

static void filter_strip(const Reals *strip, const Taps *taps, Order order, const Range *range, const Real **sources,
                         Reals *filtered) {
#define FILTER(length, channels) filter_strip_of(strip, taps, length, order, channels, *range, filtered)
    if (order.depth == 3 && taps->length == 2)
        FILTER(2, 3);
    else if (order.depth == 3 && taps->length == 3)
        FILTER(3, 3);
    else if (order.depth == 3 && taps->length == 4)
        FILTER(4, 3);
    else if (order.depth == 3)
        FILTER(taps->length, 3);
    else if (order.depth == 1)
        FILTER(taps->length, 1);
    else
        FILTER(taps->length, 0);
#undef FILTER
    for (int64_t x = 0; range->has_gaps && x < order.width; x++)
        for (int64_t c = 0; c < order.depth; c++) {
            Reals *result = filtered + order.first + x * order.x_step + c * order.depth_step;
            if (!__builtin_reduce_or((*result != *result) | (*result == range->nodata))) continue;
            for (int64_t k = 0; k < taps->length; k++)
                sources[k] = (const Real *)(strip + (taps->starts[x] + k) * order.depth + c);
            for (int lane = 0; lane < LANES; lane++)
                if (isnan((*result)[lane]) || (*result)[lane] == range->nodata)
                    (*result)[lane] = bridge_gaps(sources, lane, taps->weights + x * taps->length, taps->length,
                                                  taps->centres[x], range);
        }
}

INLINE void filter_columns_of(const Real *const *restrict lines, const Real *restrict weights, int64_t length,
                              int64_t vectors, const Range range, bool rounds, Reals *restrict result) {
    for (int64_t at = 0; at < vectors; at++) {
        Reals total = ((const Reals *)lines[0])[at] * weights[0];
        for (int64_t k = 1; k < length; k++) total += ((const Reals *)lines[k])[at] * weights[k];
        result[at] = rounds ? round_into(total, range.least, range.greatest) : total;
    }
}

static void filter_columns(const Real *const *lines, const Taps *taps, int64_t y, int64_t vectors, const Range *range,
                           Reals *result) {
    const Real *weights = taps->weights + y * taps->length;
#define FILTER(length) filter_columns_of(lines, weights, length, vectors, *range, true, result)
    if (!range->is_integer)
        filter_columns_of(lines, weights, taps->length, vectors, *range, false, result);
    else if (taps->length == 2)
        FILTER(2);
    else if (taps->length == 3)
        FILTER(3);
    else if (taps->length == 4)
        FILTER(4);
    else if (taps->length == 5)
        FILTER(5);
    else
        FILTER(taps->length);
#undef FILTER
    Real *values = (Real *)result;
    for (int64_t at = 0; range->has_gaps && at < vectors * LANES; at++)
        if (isnan(values[at]) || values[at] == range->nodata)
            values[at] = bridge_gaps(lines, at, weights, taps->length, taps->centres[y], range);
}

int64_t WITH_PRECISION(resample)(const Format *format, Planes *planes, int64_t radius, Scratch *scratch) {
    const Axis *x = &planes->x, *y = &planes->y;
    Taps across = measure_taps(x, radius), down = measure_taps(y, radius);
    if (across.low < x->low || across.high > x->high || down.low < y->low || down.high > y->high) return OUT_OF_BOUNDS;
    const int64_t width = across.high - across.low, height = down.high - down.low, depth = planes->depth;
    const int64_t count = x->count * depth, vectors = (count + LANES - 1) / LANES, pitch = vectors | 1;
    const int64_t ring_lines = (down.length + 2 * LANES - 2) / LANES * LANES;
    const int64_t longest = greatest(across.length, down.length);
    const int64_t weights = x->count * across.length + y->count * down.length;

    const int64_t all_vectors = width * depth + vectors * LANES + (ring_lines + 1) * pitch;
    Reals *strip = (void *)reserve(
        scratch, all_vectors * (int64_t)sizeof(Reals) + 8 * (2 * (x->count + y->count) + longest + weights + count));
    if (!strip) return NO_MEMORY;
    Reals *filtered = strip + width * depth, *ring = filtered + vectors * LANES, *result = ring + ring_lines * pitch;
    across.starts = (int64_t *)(strip + all_vectors), across.centres = across.starts + x->count;
    down.starts = across.centres + x->count, down.centres = down.starts + y->count;
    const Real **sources = (const Real **)(down.centres + y->count);
    across.weights = (Real *)(sources + longest), down.weights = across.weights + x->count * across.length;
    float *mean = (float *)(across.weights + weights);
    weigh_taps(x, radius, &across);
    weigh_taps(y, radius, &down);
    for (int64_t at = count; at < vectors * LANES; at++) filtered[at] = 0;

    const Range range = range_of(format);
    const Order order = order_of(format, planes);
    int64_t steps[MAX_AXES] = {0};
    do {
        spread_normalisation(format, planes, order, mean);
        const char *from = planes->box.from + down.low * y->from_stride + across.low * x->from_stride;
        char *to = planes->box.to;
        for (int64_t row = 0, done = 0; row < y->count; row++, to += y->to_stride) {
            for (; done < down.starts[row] + down.length; done += LANES) {
                const char *lines[LANES];
                for (int lane = 0; lane < LANES; lane++)
                    lines[lane] = from + least(done + lane, height - 1) * y->from_stride;
                read_strip(format, planes, lines, width, &range, strip);
                filter_strip(strip, &across, order, &range, sources, filtered);
                Reals *slot = ring + done % ring_lines * pitch;
                for (int64_t at = 0; at < vectors; at++) {
                    Reals v[LANES];
                    for (int lane = 0; lane < LANES; lane++) v[lane] = filtered[at * LANES + lane];
                    transpose(v);
                    for (int lane = 0; lane < LANES; lane++) slot[lane * pitch + at] = v[lane];
                }
            }
            for (int64_t k = 0, line = down.starts[row] % ring_lines; k < down.length; k++) {
                sources[k] = (const Real *)(ring + line * pitch);
                if (++line == ring_lines) line = 0;
            }
            filter_columns(sources, &down, row, vectors, &range, result);
            write_pixels(format, planes, order, (const Real *)result, mean, to);
        }
    } while (advance(format, &planes->box, steps, planes->inner));
    return OK;
}
