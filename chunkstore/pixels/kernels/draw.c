// The loops over the images of a batch. Each image is drawn, adjusted and normalised before the next is begun.
#include "resample.h"

enum { PREFETCHED_BYTES = 4096, AHEAD = 4, GATHER_PREFETCHED_BYTES = 1024 };

// As in pieces.py.
typedef struct {
    const int64_t *addresses, *sizes, *layouts;
} Pieces;

// False unless the piece lies within its span, and belongs to one of the targets.
INLINE bool find_piece(const Format *format, const Pieces *pieces, int64_t number, int64_t targets, Piece *piece) {
    const int64_t axes = format->axes, *row = pieces->layouts + number * (2 + 3 * axes);
    *piece = (Piece){(const char *)((uint64_t)pieces->addresses[number] + (uint64_t)row[1]), row[0], row + 2,
                     row + 2 + axes, row + 2 + 2 * axes};
    int64_t first = row[1], last = row[1];
    for (int64_t axis = 0; axis < axes; axis++) {
        int64_t reach;
        if (piece->extent[axis] < 1 || __builtin_mul_overflow(piece->extent[axis] - 1, piece->strides[axis], &reach))
            return false;
        if (__builtin_add_overflow(reach < 0 ? first : last, reach, reach < 0 ? &first : &last)) return false;
        if (__builtin_add_overflow(piece->origin[axis], piece->extent[axis], &reach)) return false;
    }
    return first >= 0 && last <= pieces->sizes[number] - format->size && piece->row >= 0 && piece->row < targets;
}

INLINE Format format_for(const Format *format, int64_t row) {
    Format own = *format;
    if (own.row_step) own.mean += row * own.row_step, own.std += row * own.row_step;
    if (own.row_step && own.fill) own.fill += row * own.row_step * (int64_t)sizeof(float);
    return own;
}

static int64_t adjust(const Format *format, const Program *program, int64_t row, Scratch *scratch) {
    const int64_t axes = format->axes, *layout = program->layouts + row * 3 * axes;
    Piece image = {program->image, row, layout, layout + axes, layout + 2 * axes};
    const int64_t status =
        (fits_floats(format) ? adjust_floats : adjust_doubles)(format, program, row, &image, scratch);
    const Format final = format_for(program->final, row);
    const Target target = target_at(format, program->targets, row);
    place_piece(&final, &image, &target);
    return status;
}

// For windows that show nothing of their images, and so have no piece.
EXPORT int64_t fill(const Format *format, int64_t count, const int64_t *targets, const Program *program) {
    Scratch scratch = {0};
    int64_t status = OK;
    for (int64_t number = 0; number < count && status == OK; number++) {
        const Target target = target_at(format, targets, number);
        const Format own = format_for(format, target.row);
        fill_border(&own, &target);
        if (program) status = adjust(format, program, target.row, &scratch);
    }
    free(scratch.start);
    return status;
}

static bool is_identity(const double *matrix) {
    for (int at = 0; at < 12; at++)
        if (matrix[at] != (at % 5 == 0)) return false;
    return true;
}

static int64_t resample_piece(const Format *format, Piece piece, const Target *target, const int64_t *scaling,
                              int64_t filter, const double *matrix, const char *fill, Scratch *scratch) {
    if (matrix && is_identity(matrix)) {
        int64_t origin[MAX_AXES];
        for (int64_t axis = 0; axis < format->axes; axis++) origin[axis] = piece.origin[axis] - scaling[axis];
        piece.origin = origin;
        place_piece(format, &piece, target);
        return OK;
    }
    Planes planes;
    const int64_t status = find_planes(format, &piece, target, scaling, &planes);
    if (status != OK) return status;
    fill_border(format, target);
    if (matrix)
        return (fits_floats(format) ? warp_floats : warp_doubles)(format, &planes, filter, matrix, fill, scratch);
    if (filter == NEAREST) return resample_nearest(format, &planes, filter, scratch);
    return (fits_floats(format) ? resample_floats : resample_doubles)(format, &planes, filter, scratch);
}

// With `scalings` the images are resized, or warped if there are `matrices` too. For those, and for a `program`, each
// window comes as one piece.
EXPORT int64_t draw(const Format *format, int64_t count, const int64_t *addresses, const int64_t *sizes,
                    const int64_t *layouts, int64_t rows, const int64_t *targets, const Program *program,
                    const int64_t *scalings, int64_t filter, const double *matrices, const char *fill) {
    const Pieces pieces = {addresses, sizes, layouts};
    Scratch scratch = {0};
    int64_t status = OK;
    for (int64_t number = 0; number < count && status == OK; number++) {
        Piece piece;
        if (!find_piece(format, &pieces, number, rows, &piece)) {
            status = OUT_OF_BOUNDS;
            break;
        }
        // Small images come from all over a file, and each would wait for the memory.
        if (number + 1 < count && sizes[number + 1] <= PREFETCHED_BYTES)
            for (int64_t byte = 0; byte < sizes[number + 1]; byte += CACHE_LINE)
                __builtin_prefetch((const char *)addresses[number + 1] + byte);
        const Target target = target_at(format, targets, piece.row);
        const Format own = format_for(format, target.row);
        if (scalings)
            status = resample_piece(&own, piece, &target, scalings + target.row * (3 * format->axes + 3), filter,
                                    matrices ? matrices + 12 * target.row : NULL, fill, &scratch);
        else
            place_piece(&own, &piece, &target);
        if (program && status == OK) status = adjust(format, program, target.row, &scratch);
    }
    free(scratch.start);
    return status;
}

// Each image is blended with the one before it, and the first with the last.
EXPORT int64_t mix(const Format *format, char *images, int64_t rows, int64_t count, const double *weight) {
    return (fits_floats(format) ? mix_floats : mix_doubles)(format, images, rows, count, *weight);
}

// Copies ranges of bytes from all over the memory.
EXPORT int64_t gather(int64_t count, const int64_t *addresses, const int64_t *sizes, char *out, int64_t out_size,
                      const int64_t *offsets) {
    for (int64_t at = 0; at < count; at++) {
        // Shuffled ranges are each a miss of the cache. The processor finds the rest of a long one by itself.
        if (at + AHEAD < count)
            for (int64_t byte = 0; byte < least(sizes[at + AHEAD], GATHER_PREFETCHED_BYTES); byte += CACHE_LINE)
                __builtin_prefetch((const char *)addresses[at + AHEAD] + byte);
        if (offsets[at] < 0 || offsets[at] > out_size - sizes[at]) return OUT_OF_BOUNDS;
        memcpy(out + offsets[at], (const char *)addresses[at], (size_t)sizes[at]);
    }
    return OK;
}
