// Following the Huffman codes of a JPEG scan without decoding it.
//
// A unit is JPEG's minimum coded unit: the blocks of all components for a small rectangle. The codes may be anything,
// and so may an index, so every position is checked here.
#pragma once

#include "kernels.h"

enum { MAX_COMPONENTS = 4, FAST_BITS = 10, DC_SIZES = 12, END_OF_BLOCK = 128, LAST_RUN = 15 };
// DC values of 8-bit images are within this, so the difference of any two has one of the sizes.
enum { DC_LIMIT = 1024 };
// One block takes at most 64 codes of 31 bits, so bounds are checked once a block, with this much to spare.
enum { SPARE_BYTES = 512 };

// `jpeg.SCAN` mirrors it.
typedef struct __attribute__((packed)) {
    uint16_t height, width;
    uint8_t unit_height, unit_width, components, orientation;
    uint16_t restart_interval, mark_interval;  // In units.
    uint16_t header_size, size_offset;         // The latter is where the header has the height and the width.
    uint8_t blocks[MAX_COMPONENTS];            // In a unit.
    uint16_t tables[MAX_COMPONENTS][2];        // Where the header defines the DC and the AC codes.
} Scan;

// Where a unit starts, in bits, and the DC values that its own are relative to. `jpeg.MARK` mirrors it.
typedef struct __attribute__((packed)) {
    uint32_t position;
    int16_t predictors[3];
} Mark;

typedef struct {
    // By the next bits: the length of a code with its value, and above that the coefficients passed, or the symbol.
    uint16_t fast[1 << FAST_BITS];
    uint32_t limits[17];  // By length: the 16 bits from which codes are longer.
    int32_t offsets[17];  // By length: from a code to its symbol.
    const uint8_t *symbols;
    bool keeps_symbols;
    uint16_t codes[DC_SIZES];  // To write DC values with.
    uint8_t lengths[DC_SIZES];
} Table;

typedef struct {
    const Scan *scan;
    Table tables[MAX_COMPONENTS][2];
    const uint8_t *codes;  // With no stuffed bytes and no restart markers.
    int64_t length;        // In bits.
} Walk;

typedef struct {
    int64_t unit, position;
    int32_t predictors[MAX_COMPONENTS];
} Cursor;

INLINE uint16_t entry_of(const Table *table, int length, int symbol) {
    const int size = symbol & 15, run = symbol >> 4;
    const int passed = table->keeps_symbols ? symbol : size || run == LAST_RUN ? run + 1 : END_OF_BLOCK;
    return (uint16_t)(passed << 8 | (length + size));
}

static bool build_table(Table *table, const uint8_t *header, int64_t header_size, int64_t offset, bool keeps_symbols) {
    if (offset + 16 > header_size) return false;
    memset(table, 0, sizeof *table);
    table->symbols = header + offset + 16, table->keeps_symbols = keeps_symbols;
    int32_t code = 0, number = 0;
    for (int length = 1; length <= 16; length++, code <<= 1) {
        const int count = header[offset + length - 1];
        if (code + count > 1 << length || offset + 16 + number + count > header_size) return false;
        table->offsets[length] = number - code;
        for (int left = count; left; left--, code++) {
            const int symbol = table->symbols[number++];
            if (keeps_symbols && symbol < DC_SIZES)
                table->codes[symbol] = (uint16_t)code, table->lengths[symbol] = (uint8_t)length;
            if (length > FAST_BITS) continue;
            const uint16_t entry = entry_of(table, length, symbol);
            for (int at = code << (FAST_BITS - length); at < (code + 1) << (FAST_BITS - length); at++)
                table->fast[at] = entry;
        }
        table->limits[length] = (uint32_t)code << (16 - length);
    }
    return true;
}

static bool begin_walk(Walk *walk, const Scan *scan, const uint8_t *header, bool is_progressive) {
    walk->scan = scan;
    if (scan->components > MAX_COMPONENTS) return false;
    for (int c = 0; c < scan->components; c++)
        for (int kind = 0; kind < 2; kind++)
            if (!build_table(&walk->tables[c][kind], header, scan->header_size, scan->tables[c][kind],
                             kind == 0 || is_progressive))
                return false;
    return true;
}

// The next 57 bits or more, from the top down.
INLINE uint64_t peek(const uint8_t *codes, int64_t position) {
    return __builtin_bswap64(READ(uint64_t, codes + (position >> 3))) << (position & 7);
}

// Zero if no code starts so.
INLINE uint32_t look_up(const Table *table, uint64_t bits) {
    const uint32_t entry = table->fast[bits >> (64 - FAST_BITS)], top = (uint32_t)(bits >> 48);
    if (__builtin_expect(entry != 0, 1)) return entry;
    for (int length = FAST_BITS + 1; length <= 16; length++)
        if (top < table->limits[length])
            return entry_of(table, length, table->symbols[(int32_t)(top >> (16 - length)) + table->offsets[length]]);
    return 0;
}

// Moves the cursor over one block of a component, and gives where its AC codes start. Negative for a faulty block.
INLINE int64_t pass_block(const Walk *walk, Cursor *cursor, int component) {
    const Table *tables = walk->tables[component];
    uint64_t bits = peek(walk->codes, cursor->position);
    uint32_t entry = look_up(&tables[0], bits);
    if (!entry) return -1;
    const uint32_t size = entry >> 8 & 15, length = entry & 63;
    const int32_t value = (int32_t)(bits >> (64 - length)) & ((1 << size) - 1);
    int32_t *predictor = &cursor->predictors[component];
    *predictor += size && !(value >> (size - 1)) ? value - (1 << size) + 1 : value;
    if (*predictor < -DC_LIMIT || *predictor >= DC_LIMIT) return -1;
    const int64_t start = cursor->position + length;
    int64_t position = start;
    uint32_t passed = 1, used = length;
    for (bits <<= length; passed < 64; passed += entry >> 8) {
        // The values of AC coefficients are passed unread, so 16 bits at hand are enough.
        if (used > 57 - 16) bits = peek(walk->codes, position), used = 0;
        if (!(entry = look_up(&tables[1], bits))) return -1;
        bits <<= entry & 63, used += entry & 63, position += entry & 63;
    }
    cursor->position = position;
    return (passed > 64 && entry >> 8 != END_OF_BLOCK) || position > walk->length ? -1 : start;
}

static bool pass_unit(const Walk *walk, Cursor *cursor) {
    for (int component = 0; component < walk->scan->components; component++)
        for (int block = 0; block < walk->scan->blocks[component]; block++)
            if (pass_block(walk, cursor, component) < 0) return false;
    cursor->unit++;
    return true;
}

INLINE bool is_at_padding(const Walk *walk, int64_t position) {
    return !(~peek(walk->codes, position) & ~(~0ull >> (-position & 7)));
}

// Before a restart marker the byte is filled up with ones, and after it the DC values count from zero.
INLINE bool pass_restart(const Walk *walk, Cursor *cursor) {
    if (!walk->scan->restart_interval || cursor->unit % walk->scan->restart_interval) return true;
    if (!is_at_padding(walk, cursor->position)) return false;
    cursor->position += -cursor->position & 7;
    memset(cursor->predictors, 0, sizeof cursor->predictors);
    return true;
}

// Makes these bytes the walk's codes, leaving out the zero after each 0xFF and the restart markers.
static void load_codes(Walk *walk, const uint8_t *from, int64_t size, uint8_t *codes) {
    uint8_t *to = codes;
    for (const uint8_t *end = from + size; from < end;) {
        const uint8_t *found = memchr(from, 0xFF, (size_t)(end - from));
        const int64_t plain = (found ? found : end) - from;
        memcpy(to, from, (size_t)plain);
        to += plain, from += plain;
        if (!found) break;
        if (found + 1 == end || !found[1]) *to++ = 0xFF;
        from = found + 1 == end ? end : found + 2;
    }
    memset(to, 0, SPARE_BYTES);
    walk->codes = codes, walk->length = 8 * (to - codes);
}
