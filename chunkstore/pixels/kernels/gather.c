// Copying ranges of bytes from all over the memory.
#include "kernels.h"

enum { AHEAD = 4, PREFETCHED_BYTES = 1024 };

EXPORT int64_t gather(int64_t count, const int64_t *addresses, const int64_t *sizes, char *out, int64_t out_size,
                      const int64_t *offsets) {
    for (int64_t at = 0; at < count; at++) {
        // Shuffled ranges are each a miss of the cache. The processor finds the rest of a long one by itself.
        if (at + AHEAD < count)
            for (int64_t byte = 0; byte < least(sizes[at + AHEAD], PREFETCHED_BYTES); byte += CACHE_LINE)
                __builtin_prefetch((const char *)addresses[at + AHEAD] + byte);
        if (offsets[at] < 0 || offsets[at] > out_size - sizes[at]) return OUT_OF_BOUNDS;
        memcpy(out + offsets[at], (const char *)addresses[at], (size_t)sizes[at]);
    }
    return OK;
}
