// Adjusting the values of one image, a step at a time. adjusting.py says what each step does with its arguments.
#pragma once

#include "canvas.h"
#include "warp.h"

typedef enum {
    NOTHING,
    CLIP,
    BRIGHTNESS,
    SATURATION,
    HUE,
    SOLARIZE,
    ADD_BELOW,
    POSTERIZE,
    CONTRAST,
    AUTOCONTRAST,
    EQUALIZE,
    GAMMA,
    NOISE,
    ERASE,
    BLUR,
    SHARPNESS,
    LOW_RESOLUTION,
    WARP,
} Operation;
enum { STEP_LENGTH = 12 };  // The operation, the one channel that it is for or -1, and its arguments.

#define EACH_VECTOR(x, plane) for (Reals *x = plane, *end = x + canvas->vectors; x < end; x++)

// `weights` has that of red, and what is added before integers go down: torchvision and Pillow differ in both.
INLINE Reals grey_of(const Canvas *canvas, const Reals *red, const double *weights) {
    const Reals green = red[canvas->vectors], blue = red[2 * canvas->vectors];
    const Reals grey = *red * (Real)weights[0] + green * (Real)0.587 + blue * (Real)0.114;
    return canvas->range.is_integer ? __builtin_elementwise_floor(grey + (Real)weights[1]) : grey;
}

// Hue leaves the greatest and the least of a pixel's channels as they are, and so needs no white.
static void turn_hue(const Canvas *canvas, Real turns) {
    const Range range = canvas->range;
    const Real stretch = (Real)0.999 / range.greatest;  // torchvision's way from floats back to integers.
    EACH_VECTOR(red, canvas->planes) {
        const Reals r = *red, g = red[canvas->vectors], b = red[2 * canvas->vectors];
        Reals high = choose(r > g, r, g), low = choose(r < g, r, g);
        high = choose(high > b, high, b), low = choose(low < b, low, b);
        const Reals chroma = high - low;
        const Reals within = choose(high == r, g - b, choose(high == g, b - r, r - g)) / choose(chroma > 0, chroma, 1);
        const Reals sixths = within + choose(high == r, 0, choose(high == g, 2, 4)) + 6 * turns + 0 * (r + g + b);
        for (int c = 0; c < 3; c++) {
            Reals k = sixths + (Real)(5 - 2 * c);
            k -= 6 * __builtin_elementwise_floor(k * (Real)(1.0 / 6));
            Reals share = choose(k > 2, 4 - k, k);
            share = choose(share < 0, 0, choose(share > 1, 1, share));
            Reals result = high - chroma * share;
            if (range.is_integer) result += __builtin_elementwise_abs(result) * stretch;
            settle(red + c * canvas->vectors, result, &range);
        }
    }
}

static void blend_towards(const Canvas *canvas, Reals *plane, Real mean, Real factor) {
    const Range range = canvas->range;
    EACH_VECTOR(x, plane) settle(x, mean + factor * (*x - mean), &range);
}

// False if the step is not one of those that take three channels together.
static bool adjust_colours(const Canvas *canvas, Operation operation, const double *arguments) {
    const Range range = canvas->range;
    const Real factor = (Real)arguments[0];
    if (operation == HUE)
        turn_hue(canvas, factor);
    else if (operation == SATURATION)
        EACH_VECTOR(red, canvas->planes) {
            const Reals grey = grey_of(canvas, red, arguments + 1);
            for (Reals *x = red; x < canvas->spare; x += canvas->vectors)
                settle(x, grey + factor * (*x - grey), &range);
        }
    else if (operation == CONTRAST) {
        for (int64_t at = 0; at < canvas->vectors; at++)
            canvas->spare[at] = grey_of(canvas, canvas->planes + at, arguments + 1);
        const Real mean = measure(canvas, canvas->spare).mean;
        for (int c = 0; c < 3; c++)
            blend_towards(canvas, canvas->planes + c * canvas->vectors,
                          arguments[2] != 0 ? (Real)round((double)mean) : mean, factor);
    }
    return operation == HUE || operation == SATURATION || operation == CONTRAST;
}

static void equalize(const Canvas *canvas, Real *values) {
    int64_t counts[256] = {0}, total = 0, last = 0;
    for (int64_t at = 0; at < canvas->count; at++)
        if (!isnan(values[at])) counts[(uint8_t)(int64_t)values[at]]++;
    for (int level = 0; level < 256; level++) total += counts[level], last = counts[level] ? counts[level] : last;
    const int64_t step = (total - last) / 255;
    if (!step) return;
    Real table[256];
    for (int64_t level = 0, below = step / 2; level < 256; below += counts[level++]) {
        Reals entry = (Real)level;
        settle(&entry, (Real)(below / step), &canvas->range);
        table[level] = entry[0];
    }
    for (int64_t at = 0; at < canvas->count; at++)
        if (!isnan(values[at])) values[at] = table[(uint8_t)(int64_t)values[at]];
}

static void apply_gamma(const Canvas *canvas, Reals *plane, float gamma, bool inverts) {
    const Figures figures = measure(canvas, plane);
    const Real dark = inverts ? figures.greatest : figures.least,
               span = (inverts ? figures.least : figures.greatest) - dark;
    if (span == 0) return;
    Reals *shares = canvas->spare;
    for (int64_t at = 0; at < canvas->vectors; at++) shares[at] = (plane[at] - dark) / span;
    const Figures before = measure(canvas, shares);
    EACH_VECTOR(x, shares) {
        const Floats positive = __builtin_convertvector(choose(*x > 0, *x, 1), Floats);
        *x = choose(*x > 0, __builtin_convertvector(exponential(gamma * logarithm(positive)), Reals), *x);
    }
    const Figures after = measure(canvas, shares);
    const Real stretch = before.deviation / after.deviation;
    for (int64_t at = 0; at < canvas->vectors; at++)
        settle_nearest(plane + at, dark + span * (before.mean + stretch * (shares[at] - after.mean)), &canvas->range);
}

// Goes through the lines along X of a plane, and gives the position along Y of each value.
#define EACH_PIXEL(at, y, x)                                                                                           \
    for (int64_t line = 0; line < canvas->x.outer * canvas->x.inner; line++)                                           \
        for (int64_t x = 0, at = line / canvas->x.inner * canvas->x.length * canvas->x.inner + line % canvas->x.inner, \
                     y = at / canvas->y.inner % canvas->y.length;                                                      \
             x < canvas->x.length; x++, at += canvas->x.inner)

static void erase(const Canvas *canvas, Real *plane, const double *arguments, int64_t counter) {
    const int64_t top = (int64_t)arguments[0], left = (int64_t)arguments[1];
    const int64_t bottom = top + (int64_t)arguments[2], right = left + (int64_t)arguments[3];
    Reals values = (Real)arguments[4];
    EACH_PIXEL(at, y, x) {
        if (y < top || y >= bottom || x >= right) break;
        if (x < left) continue;
        if (arguments[5] != 0 && counter % LANES == 0)
            settle_nearest(&values,
                           (Real)arguments[4] + (Real)arguments[5] * draw_normal((uint64_t)arguments[6], counter),
                           &canvas->range);
        plane[at] = values[counter++ % LANES];
    }
}

// Filters a plane along Z, Y and X into one of the spare planes. `sizes` has a radius or a lower resolution for each.
static const Reals *filter_plane(const Canvas *canvas, const Reals *plane, Operation operation, const double *sizes,
                                 double sigma, Scratch *scratch) {
    const Along axes[3] = {canvas->z, canvas->y, canvas->x};
    for (int axis = 0; axis < 3; axis++) {
        const int64_t size = (int64_t)sizes[axis], taps = operation == LOW_RESOLUTION ? 0 : 2 * size + 1;
        if (size < 1 || axes[axis].length == 1) continue;
        Reals *to = canvas->spare + (plane == canvas->spare ? canvas->vectors : 0);
        const Real **lines = (void *)reserve(scratch, (axes[axis].length + taps) * (int64_t)sizeof(Tap));
        if (!lines) return NULL;
        if (operation == LOW_RESOLUTION)
            coarsen_along(axes[axis], (const Real *)plane, size, (Tap *)lines, (Real *)to);
        else {
            Real *weights = (Real *)(lines + taps), total = 0;
            for (int64_t k = -size; k <= size; k++)
                total += weights[size + k] = (Real)exp((double)(k * k) / (-2 * sigma * sigma));
            for (int64_t k = 0; k < taps; k++) weights[k] /= total;
            convolve_along(axes[axis], (const Real *)plane, weights, size, lines, weights + taps, (Real *)to);
        }
        for (int64_t at = canvas->count; at < canvas->vectors * LANES; at++) ((Real *)to)[at] = (Real)NAN;
        plane = to;
    }
    return plane;
}

// Away from a smoothed image, in which a pixel weighs 5 and its neighbours 1 each. The border stays.
static int64_t sharpen(const Canvas *canvas, Reals *plane, Real factor, Scratch *scratch) {
    Reals *means = (Reals *)filter_plane(canvas, plane, BLUR, (double[]){0, 1, 1}, (double)INFINITY, scratch);
    if (!means) return NO_MEMORY;
    EACH_PIXEL(at, y, x) {
        if (y && x && y < canvas->y.length - 1 && x < canvas->x.length - 1)
            at += (canvas->x.length - 2 - x) * canvas->x.inner, x = canvas->x.length - 2;
        else
            ((Real *)means)[at] = ((Real *)plane)[at];
    }
    for (int64_t at = 0; at < canvas->vectors; at++) {
        const Reals smooth = __builtin_elementwise_floor((9 * means[at] + 4 * plane[at]) / 13 + (Real)0.5);
        settle(plane + at, smooth + factor * (plane[at] - smooth), &canvas->range);
    }
    return OK;
}

static int64_t adjust_plane(const Canvas *canvas, int64_t channel, Operation operation, const double *arguments,
                            Scratch *scratch) {
    const Range range = canvas->range;
    const Real a = (Real)arguments[0], b = (Real)arguments[1];
    Reals *plane = canvas->planes + channel * canvas->vectors;
    switch (operation) {
        case CLIP:
            EACH_VECTOR(x, plane) settle(x, choose(*x < a, a, choose(*x > b, b, *x)), &range);
            break;
        case BRIGHTNESS:
            blend_towards(canvas, plane, 0, a);
            break;
        case SOLARIZE:
            EACH_VECTOR(x, plane) settle(x, choose(*x < a, *x, range.greatest - *x), &range);
            break;
        case ADD_BELOW:
            EACH_VECTOR(x, plane) settle(x, choose(*x < a, *x + b, *x), &range);
            break;
        case POSTERIZE:
            EACH_VECTOR(x, plane) settle(x, __builtin_elementwise_floor(*x / a) * a, &range);
            break;
        case CONTRAST: {
            const Real mean = measure(canvas, plane).mean;
            blend_towards(canvas, plane, arguments[2] != 0 ? (Real)round((double)mean) : mean, a);
            break;
        }
        case AUTOCONTRAST: {
            const Figures figures = measure(canvas, plane);
            const Real span = figures.greatest - figures.least;
            if (span > 0) EACH_VECTOR(x, plane) settle(x, (*x - figures.least) * range.greatest / span, &range);
            break;
        }
        case EQUALIZE:
            equalize(canvas, (Real *)plane);
            break;
        case GAMMA:
            apply_gamma(canvas, plane, (float)a, b != 0);
            break;
        case NOISE:
            EACH_VECTOR(x, plane)
            settle_nearest(x, *x + a + b * draw_normal((uint64_t)arguments[2], (x - canvas->planes) * LANES), &range);
            break;
        case ERASE:
            erase(canvas, (Real *)plane, arguments, channel * canvas->vectors * LANES);
            break;
        case BLUR:
        case LOW_RESOLUTION: {
            const Reals *filtered = filter_plane(canvas, plane, operation, arguments, arguments[3], scratch);
            if (!filtered) return NO_MEMORY;
            EACH_VECTOR(x, plane) settle_nearest(x, *filtered++, &range);
            break;
        }
        case SHARPNESS:
            return sharpen(canvas, plane, a, scratch);
        default:  // A grey image has no hue or saturation.
            break;
    }
    return OK;
}

// A policy's warp, of a whole image of bytes into the other buffer.
static int64_t warp_image(const Format *format, const Program *program, const double *a, Piece *image,
                          Scratch *scratch) {
    const int64_t axes = format->axes, zeros[MAX_AXES] = {0};
    if (format->size != 1 || (format->channel_axis >= 0 && image->extent[format->channel_axis] > 3))
        return OUT_OF_BOUNDS;
    int64_t scaling[3 * MAX_AXES + 3] = {0};
    for (int64_t axis = 0; axis < axes; axis++) scaling[axes + axis] = scaling[2 * axes + axis] = image->extent[axis];
    scaling[3 * axes] = -1, scaling[3 * axes + 1] = program->y_axis, scaling[3 * axes + 2] = program->x_axis;
    const Piece source = {image->address, 0, zeros, image->extent, image->strides};
    char *other = image->address == program->image ? program->spare : program->image;
    const Target target = {other, zeros, image->extent, zeros, image->extent, image->strides, 0};
    const double matrix[12] = {a[0], a[1], 0, a[2], a[3], a[4], 0, a[5], 0, 0, 1, 0};
    const uint8_t fill[3] = {(uint8_t)a[7], (uint8_t)a[8], (uint8_t)a[9]};
    Planes planes;
    const int64_t status = find_planes(format, &source, &target, scaling, &planes);
    image->address = other;
    return status ? status : warp_floats(format, &planes, (int64_t)a[6], matrix, (const char *)fill, scratch);
}

int64_t WITH_PRECISION(adjust)(const Format *format, const Program *program, int64_t row, Piece *image,
                               Scratch *scratch) {
    const Canvas canvas = make_canvas(format, program, image->extent);
    const double *step = program->steps + row * program->length * STEP_LENGTH;
    bool is_on_canvas = false;
    int64_t status = OK;
    for (int64_t number = 0; number < program->length && status == OK; number++, step += STEP_LENGTH) {
        const Operation operation = (Operation)step[0];
        if (operation == NOTHING) continue;
        if (is_on_canvas == (operation == WARP)) transfer(format, &canvas, (char *)image->address, is_on_canvas);
        is_on_canvas = operation != WARP;
        if (operation == WARP)
            status = warp_image(format, program, step + 2, image, scratch);
        else if (canvas.channels != 3 || !adjust_colours(&canvas, operation, step + 2))
            for (int64_t c = 0; c < canvas.channels && status == OK; c++)
                if (step[1] < 0 || step[1] == (double)c)
                    status = adjust_plane(&canvas, c, operation, step + 2, scratch);
    }
    if (is_on_canvas) transfer(format, &canvas, (char *)image->address, true);
    return status;
}

int64_t WITH_PRECISION(mix)(const Format *format, char *images, int64_t rows, int64_t count, double weight) {
    enum { BLOCK = 256 };  // Vectors. Each block goes through all the rows, so that the batch is mixed in place.
    const Range range = range_of(format);
    Reals blocks[2][BLOCK] = {0};
    for (int64_t first = 0; first < count; first += BLOCK * LANES) {
        const int64_t length = least(BLOCK * LANES, count - first), size = format->size;
        read_line(format, images + ((rows - 1) * count + first) * size, size, length, (Real *)blocks[1]);
        for (int64_t row = 0; row < rows; row++) {
            char *values = images + (row * count + first) * size;
            Reals *own = blocks[row % 2], *before = blocks[1 - row % 2];
            read_line(format, values, size, length, (Real *)own);
            for (int64_t at = 0; at * LANES < length; at++) {
                const Reals mixed = own[at] * (Real)weight + before[at] * (Real)(1 - weight);
                before[at] = own[at];
                settle_nearest(before + at, mixed, &range);
            }
            write_line(format, (const Real *)before, NULL, NULL, length, values, size);
        }
    }
    return OK;
}

#undef EACH_VECTOR
