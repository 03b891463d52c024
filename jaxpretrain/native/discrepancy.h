// Factor analysis's maximum-likelihood discrepancy and its gradient, for a stack of problems.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

// Each array has a first axis of `count`. The gradients have the shapes of their arguments, and
// are null if only the value is wanted.
template <class T>
struct Discrepancies {
  const T *root, *offset, *scale, *loadings; // (rows, width), (width), (width), (width, rank)
  int64_t count, rows, width, rank;
  T *value, *offset_gradient, *scale_gradient, *loadings_gradient;
  // root' root, (width, width), or null. With it, woodbury.h takes the problems that it can.
  const T* covariance = nullptr;
  T most_trace = 0;
};

JAXPRETRAIN_FOR_EACH_SET(template <class T> void Evaluate(const Discrepancies<T>&))

} // namespace jaxpretrain
