// What the kernels share. Python has checked that each span lies within its buffer and each target within its array,
// so a kernel only has to stay inside those. Extents count values, strides count bytes, and no address need be aligned.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
// Called with constants, such a function becomes a loop of its own for each of them.
#define INLINE static inline __attribute__((always_inline))
#define SHUFFLE __builtin_shufflevector
#define VECTOR(type) __attribute__((ext_vector_type(LANES))) type

enum { LANES = 8, MAX_AXES = 34, CACHE_LINE = 64 };
enum { OK = 0, NO_MEMORY = -1, OUT_OF_BOUNDS = -2, BAD_CODE = -3 };
// In the order of `drawing.DTYPES`. Values of any other dtype are only ever copied.
typedef enum { U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64 } Type;

typedef VECTOR(float) Floats;
typedef VECTOR(int32_t) Ints;
typedef VECTOR(int16_t) Shorts;
typedef VECTOR(uint16_t) UnsignedShorts;
typedef VECTOR(uint8_t) Bytes;

// What is the same for every image of a call. `drawing.Format` mirrors it.
typedef struct {
    int64_t axes, channel_axis;  // The latter is -1 if there is none.
    int64_t type, size;          // Of a source value.
    const float *mean, *std;     // For each channel. With them the results are float32; without, of the source's type.
    const char *fill;            // A result for each channel, or null if no window reaches outside its image.
    int64_t row_step;            // How far apart the images' own means, deviations and fills are; 0 if they share them.
    double scale, nodata;        // The latter is NaN if there is none.
    double least, greatest;      // Of an integer type.
} Format;

// Part of an image in memory.
typedef struct {
    const char *address;
    int64_t row;  // Which image it belongs to.
    const int64_t *origin, *extent, *strides;
} Piece;

// Where an image's window goes. From `low` to `high` the image shows, and the rest of the window is filled.
typedef struct {
    char *address;  // Of the value at `start`.
    const int64_t *start, *stop, *low, *high, *strides;
    int64_t row;  // Of its image in the batch.
} Target;

// The same values in a source and in a target.
typedef struct {
    const char *from;
    char *to;
    int64_t channel;  // The first.
    int64_t extent[MAX_AXES], from_strides[MAX_AXES], to_strides[MAX_AXES];
} Box;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t result_size(const Format *format) { return format->mean ? 4 : format->size; }

INLINE Target target_at(const Format *format, const int64_t *targets, int64_t number) {
    const int64_t axes = format->axes, *row = targets + number * (2 + 5 * axes) + 1;
    return (Target){(char *)row[-1], row, row + axes, row + 2 * axes, row + 3 * axes, row + 4 * axes, row[5 * axes]};
}

// Moves a box on to its next step along the axes that are not in the bit set `inner`. False after the last.
INLINE bool advance(const Format *format, Box *box, int64_t *steps, uint64_t inner) {
    for (int64_t axis = format->axes - 1; axis >= 0; axis--) {
        if (inner >> axis & 1) continue;
        const int64_t move = ++steps[axis] < box->extent[axis] ? 1 : 1 - box->extent[axis];
        box->from += move * box->from_strides[axis];
        box->to += move * box->to_strides[axis];
        if (axis == format->channel_axis) box->channel += move;
        if (move == 1) return true;
        steps[axis] = 0;
    }
    return false;
}

#define READ(type, address)                     \
    ({                                          \
        type loaded;                            \
        memcpy(&loaded, address, sizeof(type)); \
        loaded;                                 \
    })
#define WRITE(type, address, value)             \
    do {                                        \
        const type stored = (type)(value);      \
        memcpy(address, &stored, sizeof(type)); \
    } while (0)
#define EACH_TYPE(DO) \
    DO(U8, uint8_t)   \
    DO(I8, int8_t)    \
    DO(U16, uint16_t) \
    DO(I16, int16_t)  \
    DO(U32, uint32_t) DO(I32, int32_t) DO(U64, uint64_t) DO(I64, int64_t) DO(F32, float) DO(F64, double)

// float16 is converted here, so that the library needs none of the compiler's own functions.
INLINE float from_half(uint16_t half) {
    const float scaled = __builtin_bit_cast(float, (uint32_t)(half & 0x7FFF) << 13) * 0x1p112f;
    const uint32_t special = scaled >= 65536 ? 0x7F800000 : 0;  // Infinity and NaN.
    return __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, scaled) | special | (uint32_t)(half >> 15) << 31);
}

INLINE uint16_t to_half(float value) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, value), magnitude = bits & 0x7FFFFFFF, sign = bits >> 31 << 15;
    if (magnitude >= 0x47800000) return (uint16_t)(sign | (value != value ? 0x7E00 : 0x7C00));
    // Below the least normal float16, adding a half leaves just the bits that it can hold.
    if (magnitude < 0x38800000)
        return (uint16_t)(sign | (__builtin_bit_cast(uint32_t, __builtin_fabsf(value) + 0.5f) & 0x7FF));
    return (uint16_t)(sign | (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13);  // Ties go to even.
}

INLINE double read_value(const char *address, Type type) {
#define CASE(name, type) \
    case name:           \
        return (double)READ(type, address);
    switch (type) {
        EACH_TYPE(CASE)
        case F16:
            return (double)from_half(READ(uint16_t, address));
    }
#undef CASE
    return 0;
}

// Eight values of up to four bytes, each widened to a lane. A float32 keeps its bits.
INLINE Ints read_lanes(const char *address, Type type) {
    if (type == U8) return __builtin_convertvector(READ(Bytes, address), Ints);
    if (type == U16) return __builtin_convertvector(READ(UnsignedShorts, address), Ints);
    if (type == I16) return __builtin_convertvector(READ(Shorts, address), Ints);
    return READ(Ints, address);
}

INLINE void write_lanes(char *address, Ints values, int64_t size) {
    if (size == 1) WRITE(Bytes, address, __builtin_convertvector(values, Bytes));
    if (size == 2) WRITE(UnsignedShorts, address, __builtin_convertvector(values, UnsignedShorts));
    if (size == 4) WRITE(Ints, address, values);
}

// From eight pixels in order to a vector for each channel.
INLINE void split_channels(Ints *v, int64_t channels) {
    if (channels == 3) {
        const __auto_type ab = SHUFFLE(v[0], v[1], 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        const __auto_type cc = SHUFFLE(v[2], v[2], 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7);
        v[0] = SHUFFLE(ab, cc, 0, 3, 6, 9, 12, 15, 18, 21);
        v[1] = SHUFFLE(ab, cc, 1, 4, 7, 10, 13, 16, 19, 22);
        v[2] = SHUFFLE(ab, cc, 2, 5, 8, 11, 14, 17, 20, 23);
    }
}

INLINE Floats as_floats(Ints lanes, Type type) {
    return type == F32 ? __builtin_bit_cast(Floats, lanes) : __builtin_convertvector(lanes, Floats);
}

// Each operation is rounded by itself, so that the result is numpy's to the last bit.
INLINE Floats normalise(Floats values, float scale, Floats mean, Floats std) {
#pragma clang fp contract(off)
    return (values * scale - mean) / std;
}

INLINE float normalise_value(const Format *format, double value, int64_t channel) {
#pragma clang fp contract(off)
    if (value == format->nodata) return 0;
    return ((float)value * (float)format->scale - format->mean[channel]) / format->std[channel];
}

INLINE void copy_value(char *to, const char *from, int64_t size) {
    if (size == 1)
        memcpy(to, from, 1);
    else if (size == 2)
        memcpy(to, from, 2);
    else if (size == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, (size_t)size);
}

void fill_border(const Format *format, const Target *target);
void place_piece(const Format *format, const Piece *piece, const Target *target);
