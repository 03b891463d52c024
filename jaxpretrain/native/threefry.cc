// A tile may span keys, so that many short streams fill the vectors as well as a long one does.
#include "threefry.h"

#include "cipher.h"

namespace jaxpretrain::INSTRUCTIONS {

void Generate(const Streams& streams, int64_t begin, int64_t end) {
  constexpr int kTile = 256;
  int64_t key = begin / streams.count, done = begin % streams.count;
  for (int64_t start = begin; start < end; start += kTile) {
    const int size = end - start < kTile ? end - start : kTile;
    uint32_t key_a[kTile], key_b[kTile], first[kTile], second[kTile];
    for (int filled = 0; filled < size;) {
      const int run = streams.count - done < size - filled ? streams.count - done : size - filled;
      const uint32_t a = streams.keys[2 * key], b = streams.keys[2 * key + 1];
      const uint32_t counter = (streams.starts ? streams.starts[key] : 0) + uint32_t(done);
      for (int place = 0; place < run; ++place) {
        key_a[filled + place] = a;
        key_b[filled + place] = b;
        second[filled + place] = counter + place;
      }
      filled += run;
      if ((done += run) == streams.count) ++key, done = 0;
    }
    for (int place = 0; place < size; ++place) {
      first[place] = 0;
      Encrypt(key_a[place], key_b[place], first[place], second[place]);
    }
    uint32_t* const out = streams.out + start * (1 + streams.whole);
    if (streams.whole) {
      for (int place = 0; place < size; ++place) out[2 * place] = first[place], out[2 * place + 1] = second[place];
    } else {
      for (int place = 0; place < size; ++place) out[place] = first[place] ^ second[place];
    }
  }
}

} // namespace jaxpretrain::INSTRUCTIONS
