// The kernels that compute, for the types that float holds exactly.
typedef float Real;
#define WITH_PRECISION(name) name##_floats

#include "adjust.h"
#include "convolve.h"
#include "warp.h"
