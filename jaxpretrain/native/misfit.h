// A factor model's loss on moments, with its gradient, for a stack of independent problems.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

// Each array has a first axis of `count`. The slopes have the shapes of their arguments, and are
// null if only the value is wanted.
template <class T>
struct Misfits {
  const T *root, *offset, *scale, *loadings; // (rows, width), (width), (width), (width, rank)
  int64_t count, rows, width, rank;
  T *value, *offset_slope, *scale_slope, *loadings_slope;
};

JAXPRETRAIN_FOR_EACH_SET(template <class T> void Measure(const Misfits<T>&))

} // namespace jaxpretrain
