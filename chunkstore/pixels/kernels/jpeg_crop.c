// Copying the codes of a region of a sequential JPEG into a small file of its own.
#include "huffman.h"

typedef struct {
    uint8_t *bytes;
    int64_t position, capacity;  // In bits.
    int32_t predictors[MAX_COMPONENTS];
} Writer;

// At most 32 bits, which stand at the top of `bits` with zeros below.
INLINE void put_bits(Writer *out, uint64_t bits, int64_t count) {
    uint8_t *at = out->bytes + (out->position >> 3);
    const int64_t used = out->position & 7;
    WRITE(uint64_t, at, __builtin_bswap64((uint64_t)(*at & (0xFF00 >> used)) << 56 | bits >> used));
    out->position += count;
}

static bool copy_bits(Writer *out, const uint8_t *codes, int64_t position, int64_t stop) {
    if (stop < position || out->position + stop - position > out->capacity) return false;
    // Once the writer is at a byte's start, seven bytes go at a time.
    const int64_t first = least(-out->position & 7, stop - position);
    put_bits(out, peek(codes, position) & ~(~0ull >> first), first);
    uint8_t *to = out->bytes + (out->position >> 3);
    out->position += stop - (position += first);
    for (; position < stop; position += 56, to += 7) WRITE(uint64_t, to, __builtin_bswap64(peek(codes, position)));
    return true;
}

static bool put_dc(Writer *out, const Table *table, int32_t difference) {
    const int size = difference ? 32 - __builtin_clz((uint32_t)abs(difference)) : 0;
    if (size >= DC_SIZES || !table->lengths[size] || out->position + 32 > out->capacity) return false;
    const uint64_t value = (uint64_t)(difference < 0 ? difference + (1 << size) - 1 : difference);
    const int length = table->lengths[size] + size;
    put_bits(out, ((uint64_t)table->codes[size] << size | value) << (64 - length), length);
    return true;
}

// Copies one unit, with its DC values made relative to those that were written before.
static bool recode_unit(const Walk *walk, Cursor *cursor, Writer *out) {
    for (int component = 0; component < walk->scan->components; component++)
        for (int block = 0; block < walk->scan->blocks[component]; block++) {
            const int64_t start = pass_block(walk, cursor, component);
            const int32_t difference = cursor->predictors[component] - out->predictors[component];
            if (start < 0 || !put_dc(out, &walk->tables[component][0], difference)) return false;
            if (!copy_bits(out, walk->codes, start, cursor->position)) return false;
            out->predictors[component] = cursor->predictors[component];
        }
    cursor->unit++;
    return true;
}

static uint8_t *stuff(const uint8_t *from, int64_t size, uint8_t *to) {
    for (const uint8_t *end = from + size; from < end;) {
        const uint8_t *found = memchr(from, 0xFF, (size_t)(end - from));
        const int64_t count = (found ? found + 1 : end) - from;
        memcpy(to, from, (size_t)count);
        to += count, from += count;
        if (found) *to++ = 0;
    }
    return to;
}

// One region of one file. `jpeg.crop_scans` lays these out.
typedef struct {
    const uint8_t *entry, *marks, *data;  // The scan with its header; marks and bytes from the region's first row on.
    int64_t entry_size, marks_size, data_size;
    int64_t top, left, bottom, right;  // In units.
} Region;

// Makes the file's bytes between two marks the walk's codes, and gives a cursor at the first.
static bool seek(Walk *walk, const Region *region, int64_t first, int64_t last, uint8_t *codes, Cursor *cursor) {
    if ((last + 1) * (int64_t)sizeof(Mark) > region->marks_size) return false;
    const Mark *marks = (const Mark *)region->marks, mark = marks[first];
    const int64_t base = marks[0].position >> 3, start = (mark.position >> 3) - base;
    const int64_t stop = least((marks[last].position >> 3) - base + 1, region->data_size);
    if (start < 0 || start > stop) return false;
    load_codes(walk, region->data + start, stop - start, codes);
    cursor->position = mark.position & 7;
    for (int c = 0; c < 3; c++) cursor->predictors[c] = mark.predictors[c];
    return true;
}

// Copies the units of one row from `first` to `stop`, which no restart marker parts. Only the first unit is coded
// anew. Of the others, just those after the last mark are followed, to learn where they end.
static bool copy_units(Walk *walk, const Region *region, int64_t row, int64_t first, int64_t stop, uint8_t *codes,
                       Writer *out) {
    const Scan *scan = walk->scan;
    const int64_t across = (scan->width + scan->unit_width - 1) / scan->unit_width, interval = scan->mark_interval;
    const int64_t marks_before = (row - region->top) * ((across + interval - 1) / interval);
    const int64_t first_mark = first / interval, last_mark = (stop - 1) / interval;
    Cursor cursor = {.unit = row * across + first_mark * interval};
    if (!seek(walk, region, marks_before + first_mark, marks_before + last_mark + 1, codes, &cursor)) return false;
    while (cursor.unit < row * across + first)
        if (!pass_unit(walk, &cursor) || !pass_restart(walk, &cursor)) return false;
    if (!recode_unit(walk, &cursor, out)) return false;
    const int64_t rest = cursor.position;
    if (last_mark > first_mark) {
        // Counting back from the end of the codes finds the last mark among them.
        const int64_t length = walk->length;
        cursor.unit = row * across + last_mark * interval;
        if (!seek(walk, region, marks_before + last_mark, marks_before + last_mark + 1,
                  codes + length / 8 + SPARE_BYTES, &cursor))
            return false;
        cursor.position += length - walk->length;
        if (cursor.position < 0) return false;
        walk->codes = codes, walk->length = length;
    }
    while (cursor.unit < row * across + stop)
        if (!pass_unit(walk, &cursor)) return false;
    memcpy(out->predictors, cursor.predictors, sizeof out->predictors);
    return copy_bits(out, codes, rest, cursor.position);
}

// Gives the end of the new file, or null.
static uint8_t *crop(const Region *region, uint8_t *scratch, int64_t room, uint8_t *file) {
    const Scan *scan = (const Scan *)region->entry;
    const uint8_t *header = region->entry + sizeof(Scan);
    Walk walk;
    if (region->entry_size < (int64_t)sizeof(Scan) || region->entry_size != (int64_t)sizeof(Scan) + scan->header_size)
        return NULL;
    if (!scan->unit_width || !scan->mark_interval || scan->size_offset + 4 > scan->header_size) return NULL;
    if (!begin_walk(&walk, scan, header, false)) return NULL;
    const int64_t across = (scan->width + scan->unit_width - 1) / scan->unit_width, restart = scan->restart_interval;
    Writer out = {scratch, 0, 8 * (room - 1), {0}};
    for (int64_t row = region->top; row < region->bottom; row++)
        for (int64_t first = region->left, stop; first < region->right; first = stop) {
            stop = restart ? least(region->right, first + restart - (row * across + first) % restart) : region->right;
            if (!copy_units(&walk, region, row, first, stop, scratch + room + SPARE_BYTES, &out)) return NULL;
        }
    put_bits(&out, ~(~0ull >> (-out.position & 7)), -out.position & 7);

    const int64_t height = least(region->bottom * scan->unit_height, scan->height) - region->top * scan->unit_height;
    const int64_t width = least(region->right * scan->unit_width, scan->width) - region->left * scan->unit_width;
    memcpy(file, header, scan->header_size);
    WRITE(uint32_t, file + scan->size_offset, __builtin_bswap32((uint32_t)height << 16 | (uint16_t)width));
    file = stuff(scratch, out.position / 8, file + scan->header_size);
    *file++ = 0xFF, *file++ = 0xD9;
    return file;
}

// Writes a JPEG file of each region, end to end, and where each ends. A region's codes must fit its `room`, and
// `files` must have its entry's size and twice that room, for each.
EXPORT int64_t crop_jpegs(int64_t count, const Region *regions, const int64_t *rooms, uint8_t *files, int64_t *ends) {
    int64_t most = 0;
    for (int64_t at = 0; at < count; at++) most = greatest(most, rooms[at] + 2 * regions[at].data_size);
    uint8_t *scratch = malloc((size_t)most + 3 * SPARE_BYTES), *end = files;
    if (!scratch) return NO_MEMORY;
    scratch[0] = 0;
    for (int64_t at = 0; at < count && (end = crop(regions + at, scratch, rooms[at], end)); at++)
        ends[at] = end - files;
    free(scratch);
    return end ? OK : BAD_CODE;
}
