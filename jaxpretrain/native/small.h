// Decompositions of a stack of small matrices. Only kGramSvd takes more columns than rows.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

// The results of each. native/small.py numbers them alike.
enum Operation : int64_t {
  kQr,      // Q (height, width), R (width, width)
  kSvd,     // U (height, width), the values (width), V' (width, width)
  kInverse, // the inverse (width, width)
  kGramSvd, // U (height, k), the values (k), V' (k, width), with k the shorter side
};

template <class T>
struct Stack {
  const T* matrices; // (count, height, width)
  int64_t count, height, width;
  Operation operation;
  T* results[3];
};

JAXPRETRAIN_FOR_EACH_SET(template <class T> void Decompose(const Stack<T>&))

} // namespace jaxpretrain
