// The words behind jax.random's bits, split and fold_in, for many threefry2x32 keys.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

// Each key encrypts `count` counters in a row.
struct Streams {
  const uint32_t* keys;   // (keys, 2)
  const uint32_t* starts; // (keys): the first counters, or null for zeros
  int64_t count;
  bool whole;    // a block's two words, which make a key, and not their exclusive or
  uint32_t* out; // (keys, count, 1 + whole)
};

// Writes blocks `begin` to `end`, which are numbered through all the keys.
JAXPRETRAIN_FOR_EACH_SET(void Generate(const Streams&, int64_t begin, int64_t end))

} // namespace jaxpretrain
