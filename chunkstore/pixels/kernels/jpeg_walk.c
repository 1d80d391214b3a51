// Following whole JPEG scans.
#include "huffman.h"

enum { MAX_RUN_BLOCKS = 0x7FFF, MAX_RUN_BITS = 900 };  // About where libjpeg breaks a run of ended blocks.

// Marks the start of up to `units` units from the bit `position` on, and the end of the last. Positions count the
// bits of the codes alone. Gives the number of whole units.
EXPORT int64_t walk_jpeg(const Scan *scan, const uint8_t *header, const uint8_t *data, int64_t size, int64_t position,
                         int64_t units, Mark *marks) {
    Walk walk;
    if (!begin_walk(&walk, scan, header, false)) return 0;
    uint8_t *codes = malloc((size_t)size + SPARE_BYTES);
    if (!codes) return NO_MEMORY;
    load_codes(&walk, data, size, codes);
    Cursor cursor = {.position = least(position, walk.length)};
    while (true) {
        const bool goes_on = cursor.unit < units && pass_restart(&walk, &cursor);
        const int32_t *dc = cursor.predictors;
        marks[cursor.unit] = (Mark){(uint32_t)cursor.position, {(int16_t)dc[0], (int16_t)dc[1], (int16_t)dc[2]}};
        if (!goes_on || !pass_unit(&walk, &cursor)) break;
    }
    free(codes);
    return cursor.unit;
}

// Over the blocks up to `stop` of a progressive scan of AC coefficients, with no restart marker among them.
static bool pass_bands(const Walk *walk, Cursor *cursor, int64_t stop, const uint8_t *band, uint64_t *found) {
    const int first = band[0], last = band[1];
    const bool refines = band[2] >> 4;
    int64_t ended = 0, run_start = 0, *position = &cursor->position;  // `ended` blocks have no further new coefficient.
    bool could_go_on = false;
    for (; cursor->unit < stop; cursor->unit++) {
        const uint64_t refined = refines ? found[cursor->unit] & ~0ull >> (63 - last) : 0;
        int at = first;
        while (!ended && at <= last) {
            const uint32_t entry = look_up(&walk->tables[0][1], peek(walk->codes, *position)), size = entry >> 8 & 15;
            int run = (int)(entry >> 12);
            if (!entry || (*position += entry & 63) > walk->length) return false;
            if (!size && run != LAST_RUN) {
                // An encoder would have made one run of this and the one before.
                if (could_go_on && at == first && *position - run_start < MAX_RUN_BITS) return false;
                ended = (1 << run) + (int64_t)(peek(walk->codes, *position) >> 1 >> (63 - run));
                run_start = *position += run, could_go_on = ended < MAX_RUN_BLOCKS;
                break;
            }
            could_go_on = false;
            for (; at <= last && (refined >> at & 1 || run); at++)
                if (refined >> at & 1)
                    ++*position;
                else
                    run--;
            if (at > last) return false;
            found[cursor->unit] |= (uint64_t)(size > 0) << at++;
        }
        if (ended) *position += __builtin_popcountll(refined >> at), ended--;
        if (*position > walk->length) return false;
    }
    return !ended && is_at_padding(walk, *position);
}

// Gives 1 if a progressive scan of AC coefficients is well formed. `band` is the last three bytes of its header, and
// `found` has a bit for each coefficient of each block that this or an earlier scan has made other than zero.
EXPORT int64_t walk_jpeg_bands(const Scan *scan, const uint8_t *header, const uint8_t *data, int64_t size,
                               const uint8_t *band, int64_t blocks, uint64_t *found) {
    Walk walk;
    if (!begin_walk(&walk, scan, header, true) || !scan->components || band[0] > band[1] || band[1] > 63) return 0;
    uint8_t *codes = malloc((size_t)size + SPARE_BYTES);
    if (!codes) return NO_MEMORY;
    load_codes(&walk, data, size, codes);
    const int64_t interval = scan->restart_interval ? scan->restart_interval : blocks;
    Cursor cursor = {0};
    bool is_sound = true;
    while (is_sound && cursor.unit < blocks)
        is_sound = pass_restart(&walk, &cursor) &&
                   pass_bands(&walk, &cursor, least(cursor.unit + interval, blocks), band, found);
    free(codes);
    return is_sound;
}
