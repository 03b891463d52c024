// Threefry-2x32 with 20 rounds (Salmon et al., 2011), the cipher behind JAX's default keys.
#pragma once

#include <cstdint>

namespace jaxpretrain::INSTRUCTIONS {
namespace {

// The block (a, b), in place. It has no branches, so a loop around it becomes vector instructions.
[[gnu::always_inline]] inline void Encrypt(uint32_t key_a, uint32_t key_b, uint32_t& a, uint32_t& b) {
  constexpr int kTurns[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t keys[] = {key_a, key_b, key_a ^ key_b ^ 0x1BD11BDA};
  a += keys[0];
  b += keys[1];
#pragma GCC unroll 20
  for (uint32_t round = 1; round <= 20; ++round) {
    const int turn = kTurns[(round - 1) % 8];
    a += b;
    b = (b << turn | b >> (32 - turn)) ^ a;
    if (round % 4) continue;
    a += keys[round / 4 % 3];
    b += keys[(round / 4 + 1) % 3] + round / 4;
  }
}

} // namespace
} // namespace jaxpretrain::INSTRUCTIONS
