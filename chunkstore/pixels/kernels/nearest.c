// Resizing by nearest neighbour, which only copies values and so suits every type.
#include "resample.h"

// As offsets in bytes. The centres are summed step by step, as in Pillow, so that one on a border goes the same way.
static bool find_nearest(const Axis *axis, int64_t *offsets) {
    const double step = (double)axis->old / (double)axis->new;
    double centre = step / 2;
    for (int64_t at = 0; at < axis->first + axis->count; at++, centre += step) {
        if (at < axis->first) continue;
        const int64_t index = least((int64_t)centre, axis->old - 1);
        if (index < axis->low || index >= axis->high) return false;
        offsets[at - axis->first] = index * axis->from_stride;
    }
    return true;
}

INLINE void pick_line(const char *from, const int64_t *offsets, int64_t count, char *to, int64_t step, int64_t size) {
    for (int64_t x = 0; x < count; x++) copy_value(to + x * step, from + offsets[x], size);
}

int64_t resample_nearest(const Format *format, Planes *planes, int64_t filter, Scratch *scratch) {
    (void)filter;
    const int64_t height = planes->y.count, width = planes->x.count, step = planes->x.to_stride, size = format->size;
    int64_t *rows = (void *)reserve(scratch, (height + width) * 8), steps[MAX_AXES] = {0};
    if (!rows) return NO_MEMORY;
    int64_t *columns = rows + height;
    if (!find_nearest(&planes->y, rows) || !find_nearest(&planes->x, columns)) return OUT_OF_BOUNDS;
    do {
        for (int64_t y = 0; y < height; y++)
            for (int64_t c = 0; c < planes->depth; c++) {
                const char *from = planes->box.from + rows[y] + c * planes->from_depth_stride;
                char *to = planes->box.to + y * planes->y.to_stride + c * planes->to_depth_stride;
                const int64_t channel = planes->ends_in_channels ? c : planes->box.channel;
                if (format->mean)
                    for (int64_t x = 0; x < width; x++)
                        WRITE(float, to + x * step,
                              normalise_value(format, read_value(from + columns[x], (Type)format->type), channel));
                else if (size == 1)
                    pick_line(from, columns, width, to, step, 1);
                else if (size == 2)
                    pick_line(from, columns, width, to, step, 2);
                else
                    pick_line(from, columns, width, to, step, size);
            }
    } while (advance(format, &planes->box, steps, planes->inner));
    return OK;
}
