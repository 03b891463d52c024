// The two steps of a mixture's start that take many small turns: spreading seeds, and merging them.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

// From `size` weighted points, `count` of them.
template <class T>
struct Points {
  const T* rows;   // (size, width)
  const T* weight; // (size)
  int64_t size, width, count;
  T* out; // (count, width)
};

// k-means++, with one of `uniforms` for each seed.
JAXPRETRAIN_FOR_EACH_SET(template <class T> void Spread(const Points<T>&, const T* uniforms))
// Ward's rule.
JAXPRETRAIN_FOR_EACH_SET(template <class T> void Merge(const Points<T>&))

} // namespace jaxpretrain
