// Antialiased resampling of the types whose every value a float holds.
#define Real float
#define RESAMPLER resample_floats
#include "convolve.h"
