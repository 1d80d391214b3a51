// What resizing and warping share: each takes an image that is one piece, and works through it plane by plane.
#pragma once

#include "kernels.h"

// Along one axis, the `old` values from `origin` on become `new` ones, of which `count` from `first` on are wanted.
typedef struct {
    int64_t origin, old, new, first, count;
    int64_t low, high;  // What the piece holds, counted from `origin`.
    int64_t from_stride, to_stride;
} Axis;

// The box is at the source's `origin` along Z, Y and X. A plane also takes in the last axis, unless that is one of
// them.
typedef struct {
    Box box;
    Axis z, y, x;                                       // Only a warp has the first.
    int64_t depth, from_depth_stride, to_depth_stride;  // Of that last axis.
    bool ends_in_channels;
    uint64_t inner;  // The axes of a plane, as a bit set.
} Planes;

// `scaling` has the origin, the old size and the new size along each axis; and then which axes to take for Z, Y and X.
INLINE int64_t find_planes(const Format *format, const Piece *piece, const Target *target, const int64_t *scaling,
                           Planes *planes) {
    const int64_t axes = format->axes, last = axes - 1, z_axis = scaling[3 * axes], y_axis = scaling[3 * axes + 1],
                  x_axis = scaling[3 * axes + 2];
    planes->z = (Axis){.old = 1, .new = 1, .count = 1, .high = 1};
    Box *box = &planes->box;
    box->from = piece->address, box->to = target->address, box->channel = 0;
    for (int64_t axis = 0; axis < axes; axis++) {
        const int64_t origin = scaling[axis], first = target->low[axis], count = target->high[axis] - first;
        const int64_t low = piece->origin[axis] - origin, high = low + piece->extent[axis];
        const Axis along = {origin, scaling[axes + axis], scaling[2 * axes + axis], first, count, low,
                            high,   piece->strides[axis], target->strides[axis]};
        if (count < 1 || first < 0 || first + count > along.new || along.old < 1) return OUT_OF_BOUNDS;
        if (axis == z_axis)
            planes->z = along;
        else if (axis == y_axis)
            planes->y = along;
        else if (axis == x_axis)
            planes->x = along;
        else if (first < low || first + count > high)
            return OUT_OF_BOUNDS;
        else
            box->from += first * along.from_stride;
        box->from -= low * along.from_stride;
        box->to += (first - target->start[axis]) * along.to_stride;
        box->extent[axis] = count;
        box->from_strides[axis] = along.from_stride, box->to_strides[axis] = along.to_stride;
    }
    planes->depth = last == z_axis || last == y_axis || last == x_axis ? 1 : box->extent[last];
    planes->from_depth_stride = box->from_strides[last], planes->to_depth_stride = box->to_strides[last];
    planes->ends_in_channels = last == format->channel_axis;
    planes->inner = (z_axis < 0 ? 0 : 1ull << z_axis) | 1ull << y_axis | 1ull << x_axis | 1ull << last;
    return OK;
}

// Memory that serves one image after another.
typedef struct {
    char *start;
    int64_t size;
} Scratch;

INLINE char *reserve(Scratch *scratch, int64_t size) {
    enum { ALIGNMENT = 64 };
    if (size > scratch->size) {
        free(scratch->start);
        scratch->start = malloc((size_t)size + ALIGNMENT);
        scratch->size = scratch->start ? size : 0;
    }
    return scratch->start ? __builtin_align_up(scratch->start, ALIGNMENT) : NULL;
}

// `filter` is the radius of the filter: 0 for nearest, 1 for bilinear, 2 for bicubic and 3 for Lanczos.
enum { NEAREST };
typedef int64_t Resampler(const Format *format, Planes *planes, int64_t filter, Scratch *scratch);
Resampler resample_nearest, resample_floats, resample_doubles;

// `matrix` is 3×4, and leads from x, y, z in the result to those in the source. `fill` has a value for each channel.
typedef int64_t Warper(const Format *format, Planes *planes, int64_t filter, const double *matrix, const char *fill,
                       Scratch *scratch);
Warper warp_floats, warp_doubles;

// What is done to each image once it is drawn. `adjusting.Program` mirrors it.
typedef struct {
    const Format *final;     // How the adjusted image goes
    const int64_t *targets;  // to its target.
    const int64_t *layouts;  // For each row: the origin, the size and the strides of the drawn image.
    const double *steps;     // For each row, `length` steps.
    int64_t length, z_axis, y_axis, x_axis;
    char *image, *spare;  // Each holds the largest image.
    void *planes;         // It holds that image and two more of its channels, as doubles.
} Program;

// `image` is the program's, and is left at whichever buffer holds the result.
typedef int64_t Adjuster(const Format *format, const Program *program, int64_t row, Piece *image, Scratch *scratch);
Adjuster adjust_floats, adjust_doubles;

typedef int64_t Mixer(const Format *format, char *images, int64_t rows, int64_t count, double weight);
Mixer mix_floats, mix_doubles;

INLINE bool fits_floats(const Format *format) { return format->size <= 2 || format->type == F32; }
