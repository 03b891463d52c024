// Loops without branches over a tile of words, which the compiler turns into vector instructions.
#include "normals.h"

#include <math.h>
#include <string.h>

#include "cipher.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

constexpr int kTile = 256;

template <class To, class From>
To Bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// For a positive normal number: 2 atanh((m - 1) / (m + 1)) of a mantissa m from 0.71 to 1.41.
float Log(float x) {
  const int32_t twos = (Bits<int32_t>(x) - 0x3F3504F3) >> 23;
  const float mantissa = Bits<float>(Bits<int32_t>(x) - twos * (1 << 23));
  const float s = (mantissa - 1) / (mantissa + 1), square = s * s;
  const float series = 2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7)));
  return twos * float(M_LN2) + s * series;
}

// sqrt(2) erfinv(u) of a uniform u, by the polynomials of Giles (2010), as in XLA.
void ToNormals(const uint32_t* __restrict words, float* __restrict out, int count) {
  constexpr float kBulk[] = {2.81022636e-08f, 3.43273939e-07f,  -3.5233877e-06f,
                             -4.39150654e-06f, 0.00021858087f,  -0.00125372503f,
                             -0.00417768164f, 0.246640727f,     1.50140941f};
  constexpr float kTail[] = {-0.000200214257f, 0.000100950558f, 0.00134934322f,
                             -0.00367342844f,  0.00573950773f,  -0.0076224613f,
                             0.00943887047f,   1.00167406f,     2.83297682f};
  float uniforms[kTile], squares[kTile];
  // A loop of its own, so that the square is rounded as XLA's is. The tails magnify the difference.
  for (int place = 0; place < count; ++place) {
    const float u = (Bits<float>(words[place] >> 9 | 0x3F800000) - 1) * 2 - 0x1.fffffep-1f;
    uniforms[place] = u;
    squares[place] = u * u;
  }
  for (int place = 0; place < count; ++place) {
    const float w = -Log(1 - squares[place]), near = w - 2.5f, far = sqrtf(w) - 3;
    float bulk = kBulk[0], tail = kTail[0];
#pragma GCC unroll 8
    for (int power = 1; power < 9; ++power) {
      bulk = bulk * near + kBulk[power];
      tail = tail * far + kTail[power];
    }
    out[place] = float(M_SQRT2) * ((w < 5 ? bulk : tail) * uniforms[place]);
  }
}

} // namespace

void Draw(const Draws& draws, int64_t begin, int64_t end) {
  const int64_t half = (draws.count + 1) / 2;
  for (int64_t start = begin; start < end; start += kTile) {
    const int count = end - start < kTile ? end - start : kTile;
    uint32_t first[kTile], second[kTile];
    for (int place = 0; place < count; ++place) {
      const uint32_t block = uint32_t(start) + place;
      first[place] = draws.partitionable ? 0 : block;
      second[place] = draws.partitionable ? block : block + uint32_t(half);
    }
    // With two draws a block, an odd count leaves the last block's second counter at zero.
    const bool odd_end = !draws.partitionable && half + start + count > draws.count;
    if (odd_end) second[count - 1] = 0;
    for (int place = 0; place < count; ++place) Encrypt(draws.key[0], draws.key[1], first[place], second[place]);
    if (draws.partitionable) {
      for (int place = 0; place < count; ++place) first[place] ^= second[place];
    } else {
      ToNormals(second, draws.out + half + start, count - odd_end);
    }
    ToNormals(first, draws.out + start, count);
  }
}

} // namespace jaxpretrain::INSTRUCTIONS
