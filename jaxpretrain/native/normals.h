// The draws of jax.random.normal in float32, from a threefry2x32 key.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

struct Draws {
  uint32_t key[2];
  int64_t count;
  bool partitionable; // as JAX's setting: one draw from each block of the cipher, and not two
  float* out;

  int64_t blocks() const { return partitionable ? count : (count + 1) / 2; }
};

// Writes the draws that come from blocks `begin` to `end`.
JAXPRETRAIN_FOR_EACH_SET(void Draw(const Draws&, int64_t begin, int64_t end))

} // namespace jaxpretrain
