// Asking an x86 processor what it can do.
#include "kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

// The feature bits of leaf 1 (ECX) and of leaf 7 (EBX), and which registers the system saves.
EXPORT int64_t cpu_features(uint32_t *features) {
    uint32_t a = 0, b = 0, c = 0, d = 0;
    if (__get_cpuid(1, &a, &b, &c, &d)) features[0] = c;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) features[1] = b;
    if (features[0] & bit_OSXSAVE) __asm__("xgetbv" : "=a"(features[2]), "=d"(d) : "c"(0));
    return OK;
}
#endif
