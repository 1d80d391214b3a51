// The kernels that compute, for the types that need a double.
typedef double Real;
#define WITH_PRECISION(name) name##_doubles

#include "adjust.h"
#include "convolve.h"
#include "warp.h"
