// Antialiased resampling of the wider types.
#define Real double
#define RESAMPLER resample_doubles
#include "convolve.h"
