// A mixture's start: k-means++ seeding and Ward linkage, both long loops of small steps.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

// `size` weighted points in, `count` centres out.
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
