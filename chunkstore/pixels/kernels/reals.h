// Lines of values in the precision `Real`: float for the types that it holds exactly, and double for the others.
#pragma once

#include <math.h>

#include "resample.h"

typedef VECTOR(Real) Reals;
typedef __typeof__((Reals)0 < (Reals)0) Flags;

typedef struct {
    bool is_integer, has_gaps;  // A gap is NaN or `nodata`.
    Real least, greatest, nodata;
} Range;

static Range range_of(const Format *format) {
    const Type type = (Type)format->type;
    return (Range){type < F16, type >= F16 || !isnan(format->nodata), (Real)format->least, (Real)format->greatest,
                   (Real)format->nodata};
}

INLINE Reals choose(Flags flags, Reals if_set, Reals otherwise) {
    return (Reals)((flags & (Flags)if_set) | (~flags & (Flags)otherwise));
}

// Halves go up, as in Pillow. NaN passes through.
INLINE Reals round_into(Reals values, Real low, Real high) {
    values = __builtin_elementwise_floor(values + (Real)0.5);
    values = choose(values < low, low, values);
    return choose(values > high, high, values);
}

// Gaps become NaN.
static void read_line(const Format *format, const char *from, int64_t step, int64_t count, Real *restrict line) {
    const Type type = (Type)format->type;
#define EACH_VALUE(type, step) \
    for (int64_t at = 0; at < count; at++) line[at] = (Real)read_value(from + at * step, type)
    if (sizeof(Real) == 4 && type == U8 && step == 1)
        EACH_VALUE(U8, 1);
    else if (sizeof(Real) == 4 && type == U16 && step == 2)
        EACH_VALUE(U16, 2);
    else if (sizeof(Real) == 4 && type == I16 && step == 2)
        EACH_VALUE(I16, 2);
    else if (sizeof(Real) == 4 && type == F32 && step == 4)
        EACH_VALUE(F32, 4);
    else
        EACH_VALUE(type, step);
#undef EACH_VALUE
    if (!isnan(format->nodata))
        for (int64_t at = 0; at < count; at++) line[at] = line[at] == (Real)format->nodata ? (Real)NAN : line[at];
}

// `mean` and `std` have a number for each value of the line.
static void write_line(const Format *format, const Real *line, const float *mean, const float *std, int64_t count,
                       char *to, int64_t step) {
    const Type type = (Type)format->type;
    const int64_t size = result_size(format);
    const float scale = (float)format->scale;
    if (sizeof(Real) == 4 && count >= LANES && isnan(format->nodata) && type != F16) {
#define EACH_VECTOR(value, size)                                                              \
    for (int64_t next = 0; next < count; next += LANES) {                                     \
        const int64_t at = least(next, count - LANES);                                        \
        const Floats values = __builtin_convertvector(READ(Reals, line + at), Floats);        \
        const Ints results = value;                                                           \
        if (step == size)                                                                     \
            write_lanes(to + at * size, results, size);                                       \
        else                                                                                  \
            for (int lane = 0; lane < LANES; lane++)                                          \
                copy_value(to + (at + lane) * step, (const char *)&results + 4 * lane, size); \
    }
        if (format->mean)
            EACH_VECTOR(
                __builtin_bit_cast(Ints, normalise(values, scale, READ(Floats, mean + at), READ(Floats, std + at))), 4)
        else if (type == F32)
            EACH_VECTOR(__builtin_bit_cast(Ints, values), 4)
        else if (size == 2)
            EACH_VECTOR(__builtin_convertvector(values, Ints), 2)
        else
            EACH_VECTOR(__builtin_convertvector(values, Ints), 1)
#undef EACH_VECTOR
        return;
    }
    for (int64_t at = 0; at < count; at++, to += step) {
        double value = isnan(line[at]) && !isnan(format->nodata) ? format->nodata : (double)line[at];
        if (format->mean) {
            if (type == F16) value = (double)from_half(to_half((float)value));
            const float result = normalise((float)value, scale, mean[at], std[at])[0];
            WRITE(float, to, value == format->nodata ? 0 : result);
            continue;
        }
        // The greatest 64-bit integers round up to a double that they cannot hold, and may stand for no data.
        if (type == U64 && value >= 0x1p64)
            WRITE(uint64_t, to, UINT64_MAX);
        else if (type == I64 && value >= 0x1p63)
            WRITE(int64_t, to, INT64_MAX);
#define CASE(name, type)        \
    case name:                  \
        WRITE(type, to, value); \
        break;
        else
            switch (type) {
                EACH_TYPE(CASE)
                case F16:
                    WRITE(uint16_t, to, to_half((float)value));
            }
#undef CASE
    }
}

// A line of pixels has its values in the order in which the target has them.
typedef struct {
    int64_t width, depth, first, x_step, depth_step;
} Order;

static Order order_of(const Format *format, const Planes *planes) {
    const int64_t size = result_size(format), width = planes->x.count, depth = planes->depth;
    const bool is_interleaved = planes->to_depth_stride == size && llabs(planes->x.to_stride) == depth * size;
    const int64_t x_step = is_interleaved ? depth : 1, depth_step = is_interleaved ? 1 : width;
    if (planes->x.to_stride < 0) return (Order){width, depth, (width - 1) * x_step, -x_step, depth_step};
    return (Order){width, depth, 0, x_step, depth_step};
}

// A mean for each value of such a line, and after those a deviation for each.
static void spread_normalisation(const Format *format, const Planes *planes, Order order, float *mean) {
    float *std = mean + order.width * order.depth;
    for (int64_t c = 0; format->mean && c < order.depth; c++)
        for (int64_t x = 0, channel = planes->ends_in_channels ? c : planes->box.channel; x < order.width; x++) {
            mean[order.first + x * order.x_step + c * order.depth_step] = format->mean[channel];
            std[order.first + x * order.x_step + c * order.depth_step] = format->std[channel];
        }
}

// `to` is where the line's first pixel goes, which in a mirror is the last in memory.
INLINE void write_pixels(const Format *format, const Planes *planes, Order order, const Real *line, const float *mean,
                         char *to) {
    const int64_t count = order.width * order.depth, step = llabs(planes->x.to_stride);
    if (order.x_step < 0) to -= (order.width - 1) * step;
    if (llabs(order.x_step) > 1)
        write_line(format, line, mean, mean + count, count, to, result_size(format));
    else
        for (int64_t at = 0; at < count; at += order.width, to += planes->to_depth_stride)
            write_line(format, line + at, mean + at, mean + count + at, order.width, to, step);
}
