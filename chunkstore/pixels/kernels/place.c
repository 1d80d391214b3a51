// Putting pieces of images into their windows. Flips, turns and the order of axes are all in the targets' strides.
#include "kernels.h"

enum { SHORT_RUN_BYTES = 256 };

// Any strides and any type, a value at a time.
INLINE void move_values_of(const Format *format, Box *box, int64_t along, bool normalises, int64_t size) {
    const int64_t count = box->extent[along], from_step = box->from_strides[along], to_step = box->to_strides[along];
    int64_t steps[MAX_AXES];
    memset(steps, 0, (size_t)format->axes * sizeof *steps);
    do {
        const char *from = box->from;
        char *to = box->to;
        for (int64_t at = 0; at < count; at++, from += from_step, to += to_step) {
            const int64_t channel = box->channel + (along == format->channel_axis ? at : 0);
            if (normalises)
                WRITE(float, to, normalise_value(format, read_value(from, (Type)format->type), channel));
            else
                copy_value(to, from, size);
        }
    } while (advance(format, box, steps, 1ull << along));
}

static void move_values(const Format *format, Box *box, bool normalises, int64_t size) {
    // The inner loop takes the target's shortest stride, among the axes that are long enough to be worth a loop.
    int64_t along = 0;
    for (int64_t axis = 1; axis < format->axes; axis++) {
        const int64_t length = least(box->extent[axis], LANES), best = least(box->extent[along], LANES);
        if (length > best || (length == best && llabs(box->to_strides[axis]) < llabs(box->to_strides[along])))
            along = axis;
    }
    if (normalises)
        move_values_of(format, box, along, true, 0);
    else if (size == 1)
        move_values_of(format, box, along, false, 1);
    else if (size == 2)
        move_values_of(format, box, along, false, 2);
    else if (size == 4)
        move_values_of(format, box, along, false, 4);
    else
        move_values_of(format, box, along, false, size);
}

// At least 16 bytes. A tile's lines are so short that a call for each would cost more than the copy.
INLINE void copy_run(char *to, const char *from, int64_t bytes) {
    if (bytes > SHORT_RUN_BYTES) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
#pragma clang loop unroll(disable) vectorize(disable)
    for (int64_t at = 0; at < bytes - 16; at += 16) __builtin_memcpy_inline(to + at, from + at, 16);
    __builtin_memcpy_inline(to + bytes - 16, from + bytes - 16, 16);
}

// Where the last axes lie alike in the source and the target. False if they do not.
static bool copy_runs(const Format *format, Box *box) {
    int64_t axis = format->axes - 1, bytes = format->size, steps[MAX_AXES];
    for (; axis >= 0; bytes *= box->extent[axis--])
        if (box->extent[axis] > 1 && (box->from_strides[axis] != bytes || box->to_strides[axis] != bytes)) break;
    if (bytes < 16) return false;
    if (axis < 0) {
        memcpy(box->to, box->from, (size_t)bytes);
        return true;
    }
    const int64_t count = box->extent[axis], from_step = box->from_strides[axis], to_step = box->to_strides[axis];
    memset(steps, 0, (size_t)format->axes * sizeof *steps);
    do {
        const char *from = box->from;
        char *to = box->to;
        for (int64_t line = 0; line < count; line++, from += from_step, to += to_step) copy_run(to, from, bytes);
    } while (advance(format, box, steps, ~0ull << axis));
    return true;
}

// Lines of pixels that lie together in the source, and go forwards or backwards into the target.
typedef struct {
    int64_t x_axis, channels;
    bool is_planar;  // Whether the target has a plane for each channel.
} Lines;

INLINE void join_channels(Ints *v, int64_t channels) {
    if (channels == 3) {
        const __auto_type ab = SHUFFLE(v[0], v[1], 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        const __auto_type cc = SHUFFLE(v[2], v[2], 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7);
        v[0] = SHUFFLE(ab, cc, 0, 8, 16, 1, 9, 17, 2, 10);
        v[1] = SHUFFLE(ab, cc, 18, 3, 11, 19, 4, 12, 20, 5);
        v[2] = SHUFFLE(ab, cc, 13, 21, 6, 14, 22, 7, 15, 23);
    }
}

INLINE void move_lines_of(const Format *format, Box *box, int64_t x_axis, Type type, bool normalises, int64_t channels,
                          bool is_planar, bool is_mirrored) {
    const int64_t size = type == U8 ? 1 : type == F32 ? 4 : 2, to_size = normalises ? 4 : size;
    const int64_t width = box->extent[x_axis], height = box->extent[x_axis - 1];
    const int64_t from_step = box->from_strides[x_axis - 1], to_step = box->to_strides[x_axis - 1];
    const int64_t pixel_step = is_planar ? to_size : to_size * channels;
    const int64_t vector_step = is_planar ? box->to_strides[format->axes - 1] : LANES * to_size;
    const float scale = (float)format->scale;
    int64_t steps[MAX_AXES];
    memset(steps, 0, (size_t)format->axes * sizeof *steps);
    do {
        Floats mean[3], std[3];
        for (int64_t c = 0; normalises && c < channels; c++)
            mean[c] = format->mean[box->channel + c], std[c] = format->std[box->channel + c];
        const char *from = box->from;
        char *to = box->to;
        for (int64_t y = 0; y < height; y++, from += from_step, to += to_step)
            for (int64_t next = 0; next < width; next += LANES) {
                const int64_t x = least(next, width - LANES);  // The last vector overlaps the one before.
                Ints v[3];
                for (int64_t c = 0; c < channels; c++)
                    v[c] = read_lanes(from + (x * channels + c * LANES) * size, type);
                split_channels(v, channels);
                for (int64_t c = 0; c < channels; c++) {
                    if (is_mirrored) v[c] = SHUFFLE(v[c], v[c], 7, 6, 5, 4, 3, 2, 1, 0);
                    if (normalises)
                        v[c] = __builtin_bit_cast(Ints, normalise(as_floats(v[c], type), scale, mean[c], std[c]));
                }
                if (!is_planar) join_channels(v, channels);
                char *first = to + (is_mirrored ? -(x + LANES - 1) : x) * pixel_step;
                for (int64_t c = 0; c < channels; c++) write_lanes(first + c * vector_step, v[c], to_size);
            }
    } while (advance(format, box, steps, ~0ull << (x_axis - 1)));
}

INLINE void move_lines_as(const Format *format, Box *box, Lines lines, Type type, bool normalises) {
    const bool is_mirrored = box->to_strides[lines.x_axis] < 0;
#define MOVE(channels, is_planar)                                                                        \
    (is_mirrored ? move_lines_of(format, box, lines.x_axis, type, normalises, channels, is_planar, true) \
                 : move_lines_of(format, box, lines.x_axis, type, normalises, channels, is_planar, false))
    if (lines.channels == 1)
        MOVE(1, true);
    else if (lines.is_planar)
        MOVE(3, true);
    else
        MOVE(3, false);
#undef MOVE
}

// Eight pixels at a time, for the usual types with one or three channels. False for the others.
static bool move_lines(const Format *format, Box *box) {
    const int64_t last = format->axes - 1, size = format->size, to_size = result_size(format);
    const bool ends_in_channels = format->channel_axis == last;
    const Lines lines = {last - ends_in_channels, ends_in_channels ? box->extent[last] : 1,
                         !ends_in_channels || box->to_strides[last] != to_size};
    const int64_t x = lines.x_axis;
    if (x < 1 || format->channel_axis == x - 1 || box->extent[x] < LANES) return false;
    if (lines.channels != 1 && (lines.channels != 3 || box->from_strides[last] != size)) return false;
    if (box->from_strides[x] != lines.channels * size) return false;
    if (llabs(box->to_strides[x]) != (lines.is_planar ? 1 : lines.channels) * to_size) return false;
    if (!format->mean) {
        if (size == 1)
            move_lines_as(format, box, lines, U8, false);
        else if (size == 2)
            move_lines_as(format, box, lines, U16, false);
        else if (size == 4)
            move_lines_as(format, box, lines, F32, false);
        else
            return false;
    } else if (!__builtin_isnan(format->nodata))
        return false;
    else if (format->type == U8)
        move_lines_as(format, box, lines, U8, true);
    else if (format->type == U16)
        move_lines_as(format, box, lines, U16, true);
    else if (format->type == I16)
        move_lines_as(format, box, lines, I16, true);
    else if (format->type == F32)
        move_lines_as(format, box, lines, F32, true);
    else
        return false;
    return true;
}

// The border is a box before and a box after the image along each axis, less what earlier axes have filled.
void fill_border(const Format *format, const Target *target) {
    const int64_t size = result_size(format);
    for (int64_t side = 0; format->fill && side < 2 * format->axes; side++) {
        Box box;
        box.from = format->fill, box.to = target->address, box.channel = 0;
        bool is_empty = false;
        for (int64_t axis = 0; axis < format->axes && !is_empty; axis++) {
            int64_t low = target->start[axis], high = target->stop[axis];
            if (axis < side / 2)
                low = target->low[axis], high = target->high[axis];
            else if (axis == side / 2 && side % 2)
                low = target->high[axis];
            else if (axis == side / 2)
                high = target->low[axis];
            is_empty = low >= high;
            box.extent[axis] = high - low;
            box.from_strides[axis] = axis == format->channel_axis ? size : 0;
            box.to_strides[axis] = target->strides[axis];
            box.from += (low - target->start[axis]) * box.from_strides[axis];
            box.to += (low - target->start[axis]) * box.to_strides[axis];
        }
        if (!is_empty) move_values(format, &box, false, size);
    }
}

// The piece that has the window's first value fills its border too.
void place_piece(const Format *format, const Piece *piece, const Target *target) {
    Box box;
    box.from = piece->address, box.to = target->address, box.channel = 0;
    bool is_first = true;
    for (int64_t axis = 0; axis < format->axes; axis++) {
        const int64_t low = greatest(piece->origin[axis], target->low[axis]);
        box.extent[axis] = least(piece->origin[axis] + piece->extent[axis], target->high[axis]) - low;
        if (box.extent[axis] <= 0) return;
        box.from_strides[axis] = piece->strides[axis], box.to_strides[axis] = target->strides[axis];
        box.from += (low - piece->origin[axis]) * piece->strides[axis];
        box.to += (low - target->start[axis]) * target->strides[axis];
        if (axis == format->channel_axis) box.channel = low - target->start[axis];
        is_first &= low == target->low[axis];
    }
    if (!(!format->mean && copy_runs(format, &box)) && !move_lines(format, &box))
        move_values(format, &box, format->mean, format->size);
    if (is_first) fill_border(format, target);
}
