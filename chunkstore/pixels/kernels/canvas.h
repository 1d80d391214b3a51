// An image while its values are being adjusted: a plane of `Real` for each channel, in which gaps are NaN.
#pragma once

#include "reals.h"

typedef VECTOR(uint64_t) Bits;

// A plane, seen as `outer` runs of `length` lines, each of `inner` values.
typedef struct {
    int64_t outer, length, inner;
} Along;

typedef struct {
    Reals *planes, *spare;             // The latter has room for two planes.
    int64_t channels, count, vectors;  // The last two are of a plane, which NaN pads to whole vectors.
    Along z, y, x, channel;            // The last is of the image as it was drawn, where each line is a channel's.
    Range range;
} Canvas;

static Along along_axis(const Format *format, const int64_t *shape, int64_t axis) {
    Along along = {1, axis < 0 ? 1 : shape[axis], 1};
    for (int64_t other = 0; other < format->axes; other++)
        if (other != axis && other != format->channel_axis)
            *(other < axis ? &along.outer : &along.inner) *= shape[other];
    return along;
}

static Canvas make_canvas(const Format *format, const Program *program, const int64_t *shape) {
    const Along channel = along_axis(format, shape, format->channel_axis);
    const int64_t count = channel.outer * channel.inner, vectors = (count + LANES - 1) / LANES;
    Reals *planes = __builtin_align_up(program->planes, sizeof(Reals));
    return (Canvas){planes,
                    planes + channel.length * vectors,
                    channel.length,
                    count,
                    vectors,
                    along_axis(format, shape, program->z_axis),
                    along_axis(format, shape, program->y_axis),
                    along_axis(format, shape, program->x_axis),
                    channel,
                    range_of(format)};
}

INLINE void transfer_line(const Format *format, char *values, int64_t step, int64_t count, Real *line, bool stores) {
    if (stores)
        write_line(format, line, NULL, NULL, count, values, step);
    else
        read_line(format, values, step, count, line);
}

// From the drawn image to the planes, or back.
INLINE void transfer(const Format *format, const Canvas *canvas, char *image, bool stores) {
    enum { BLOCK = 256 };
    const int64_t size = format->size, pitch = canvas->vectors * LANES, channels = canvas->channels;
    const Along along = canvas->channel;
    Real *planes = (Real *)canvas->planes;
    if (along.inner == 1 && channels == 3)
        for (int64_t first = 0; first < canvas->count; first += BLOCK) {
            const int64_t count = least(BLOCK, canvas->count - first);
            Real pixels[3 * BLOCK];
            for (int64_t at = 0; stores && at < count; at++)
                for (int c = 0; c < 3; c++) pixels[3 * at + c] = planes[c * pitch + first + at];
            transfer_line(format, image + 3 * first * size, size, 3 * count, pixels, stores);
            for (int64_t at = 0; !stores && at < count; at++)
                for (int c = 0; c < 3; c++) planes[c * pitch + first + at] = pixels[3 * at + c];
        }
    else if (along.inner == 1)
        for (int64_t c = 0; c < channels; c++)
            transfer_line(format, image + c * size, channels * size, canvas->count, planes + c * pitch, stores);
    else
        for (int64_t run = 0; run < along.outer * channels; run++)
            transfer_line(format, image + run * along.inner * size, size, along.inner,
                          planes + run % channels * pitch + run / channels * along.inner, stores);
    for (int64_t c = 0; !stores && c < channels; c++)
        for (int64_t at = canvas->count; at < pitch; at++) planes[c * pitch + at] = (Real)NAN;
}

// Integers go down, as in torchvision and Pillow. A value that a gap has reached stays as it was, and none becomes one.
INLINE void settle(Reals *value, Reals result, const Range *range) {
    if (range->is_integer) {
        result = __builtin_elementwise_floor(result);
        result = choose(result < range->least, range->least, result);
        result = choose(result > range->greatest, range->greatest, result);
    }
    if (range->has_gaps) {
        const Real beside = range->nodata + (range->nodata == range->greatest ? -1 : 1);
        if (range->is_integer) result = choose(result == range->nodata, beside, result);
        result = choose((result != result) | (*value != *value), *value, result);
    }
    *value = result;
}

INLINE void settle_nearest(Reals *value, Reals result, const Range *range) {
    settle(value, range->is_integer ? result + (Real)0.5 : result, range);
}

typedef struct {
    Real least, greatest, mean, deviation;
} Figures;

// Of the values that are not gaps.
static Figures measure(const Canvas *canvas, const Reals *plane) {
    typedef VECTOR(double) Doubles;
    Reals low = (Real)INFINITY, high = -(Real)INFINITY;
    Doubles sums = 0, squares = 0;
    Flags counts = 0;
    for (int64_t at = 0; at < canvas->vectors; at++) {
        Flags is_value = plane[at] == plane[at];
        if (at == canvas->vectors - 1)
            is_value &= (Flags){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)(canvas->count - at * LANES);
        low = choose(is_value & (plane[at] < low), plane[at], low);
        high = choose(is_value & (plane[at] > high), plane[at], high);
        const Doubles values = __builtin_convertvector(choose(is_value, plane[at], 0), Doubles);
        sums += values, squares += values * values, counts -= is_value;
    }
    Figures figures = {low[0], high[0], 0, 0};
    double sum = 0, square = 0, count = 0;
    for (int lane = 0; lane < LANES; lane++) {
        if (low[lane] < figures.least) figures.least = low[lane];
        if (high[lane] > figures.greatest) figures.greatest = high[lane];
        sum += sums[lane], square += squares[lane], count += (double)counts[lane];
    }
    figures.mean = (Real)(sum / count);
    figures.deviation = (Real)sqrt(fmax(square / count - sum * sum / (count * count), 0));
    return figures;
}

// Of positive numbers, by the series of artanh, to a few parts in ten million.
INLINE Floats logarithm(Floats values) {
    const Ints bits = __builtin_bit_cast(Ints, values), exponent = (bits - 0x3F3504F3) >> 23;  // The bits of √½.
    const Floats rest = __builtin_bit_cast(Floats, bits - exponent * (1 << 23)), s = (rest - 1) / (rest + 1),
                 s2 = s * s;
    const Floats series = s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7))));
    return __builtin_convertvector(exponent, Floats) * 0.69314718f + series;
}

// Of numbers that are not positive, by Taylor's series, as closely.
INLINE Floats exponential(Floats values) {
    values = __builtin_elementwise_max(values, (Floats)-80);
    const Floats whole = __builtin_elementwise_floor(values * 1.44269504f + 0.5f), rest = values - whole * 0.69314718f;
    Floats series = 1;
    for (int k = 6; k > 0; k--) series = 1 + series * rest * (1 / (float)k);
    return series * __builtin_bit_cast(Floats, (__builtin_convertvector(whole, Ints) + 127) << 23);
}

// Eight standard normal numbers, by Box and Muller's method from SplitMix64 at these counters.
INLINE Reals draw_normal(uint64_t key, int64_t first) {
    Bits bits = ((Bits){0, 1, 2, 3, 4, 5, 6, 7} + (uint64_t)first) * 0x9E3779B97F4A7C15 + key;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    bits ^= bits >> 31;
    const Floats share = __builtin_convertvector(__builtin_convertvector(bits >> 33, Ints) | 1, Floats) * 0x1p-31f;
    // A sine has the same distribution over half a turn as over a whole one.
    const Floats angle =
        __builtin_convertvector(__builtin_convertvector(bits, Ints), Floats) * (1.57079633f * 0x1p-31f);
    Floats sine = 1;
    for (int k = 8; k > 0; k -= 2) sine = 1 - sine * angle * angle * (1 / (float)(k * (k + 1)));
    return __builtin_convertvector(__builtin_elementwise_sqrt(-2 * logarithm(share)) * sine * angle, Reals);
}

// Each result is a weighted sum of the values at its position in several lines.
INLINE void weigh_lines(const Real *const *lines, const Real *weights, int64_t taps, int64_t count, Real *restrict to) {
    enum { TOGETHER = 4 };  // Vectors, so that no addition waits for the one before it.
    if (count < TOGETHER * LANES) {
        for (int64_t at = 0; at < count; at++) to[at] = lines[0][at] * weights[0];
        for (int64_t k = 1; k < taps; k++)
            for (int64_t at = 0; at < count; at++) to[at] += lines[k][at] * weights[k];
        return;
    }
    for (int64_t next = 0; next < count; next += TOGETHER * LANES) {
        const int64_t at = least(next, count - TOGETHER * LANES);  // The last vectors overlap those before.
        Reals totals[TOGETHER] = {0};
        for (int64_t k = 0; k < taps; k++)
            for (int v = 0; v < TOGETHER; v++) totals[v] += READ(Reals, lines[k] + at + v * LANES) * weights[k];
        for (int v = 0; v < TOGETHER; v++) WRITE(Reals, to + at + v * LANES, totals[v]);
    }
}

// The border is a mirror that passes through the outermost values.
INLINE int64_t reflect(int64_t at, int64_t length) {
    if (at >= 0 && at < length) return at;
    if (length == 1) return 0;
    at = llabs(at) % (2 * length - 2);
    return at < length ? at : 2 * length - 2 - at;
}

// `lines` has room for a pointer for each weight, and `padded` for `along.length + 2 * radius` values.
static void convolve_along(Along along, const Real *from, const Real *weights, int64_t radius, const Real **lines,
                           Real *padded, Real *to) {
    const int64_t taps = 2 * radius + 1, length = along.length, inner = along.inner;
    for (int64_t k = 0; k < taps; k++) lines[k] = padded + k;
    for (int64_t run = 0; run < along.outer; run++, from += length * inner, to += length * inner) {
        if (inner == 1) {
            memcpy(padded + radius, from, (size_t)length * sizeof(Real));
            for (int64_t k = 1; k <= radius; k++)
                padded[radius - k] = from[reflect(-k, length)],
                                padded[radius + length + k - 1] = from[reflect(length + k - 1, length)];
            weigh_lines(lines, weights, taps, length, to);
            continue;
        }
        for (int64_t at = 0; at < length; at++) {
            for (int64_t k = 0; k < taps; k++) lines[k] = from + reflect(at + k - radius, length) * inner;
            weigh_lines(lines, weights, taps, inner, to + at * inner);
        }
    }
}

// Down to `fewer` values by nearest neighbour, and linearly up again. `taps` has room for a line.
typedef struct {
    int64_t sources[2];
    Real weights[2];
} Tap;

static void coarsen_along(Along along, const Real *from, int64_t fewer, Tap *taps, Real *to) {
    const int64_t length = along.length, inner = along.inner;
    for (int64_t at = 0; at < length; at++) {
        const double position = fmax(((double)at + 0.5) * (double)fewer / (double)length - 0.5, 0);
        const int64_t before = (int64_t)position;
        for (int k = 0; k < 2; k++)
            taps[at].sources[k] = (2 * least(before + k, fewer - 1) + 1) * length / (2 * fewer) * inner;
        taps[at].weights[1] = (Real)(position - (double)before), taps[at].weights[0] = 1 - taps[at].weights[1];
    }
    for (int64_t run = 0; run < along.outer; run++, from += length * inner)
        for (const Tap *tap = taps; tap < taps + length; tap++, to += inner)
            if (inner == 1)
                *to = from[tap->sources[0]] * tap->weights[0] + from[tap->sources[1]] * tap->weights[1];
            else
                weigh_lines((const Real *[]){from + tap->sources[0], from + tap->sources[1]}, tap->weights, 2, inner,
                            to);
}
