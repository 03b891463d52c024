// The widest vector of this set of instructions, and memory that is aligned for it.
//
// Kernels use no template of the standard library: the linker keeps one copy of each, which might
// be the one with instructions that the processor lacks.
#pragma once

#include <string.h>

#include <cstdint>

namespace jaxpretrain::INSTRUCTIONS {
namespace {

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX2__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif

template <class T, int Bytes = kBytes>
using Vector __attribute__((vector_size(Bytes), may_alias)) = T;
template <class T>
constexpr int kLanes = kBytes / sizeof(T);

inline int64_t RoundUp(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

template <class T>
Vector<T> Load(const T* from) {
  Vector<T> vector;
  memcpy(&vector, from, kBytes);
  return vector;
}

// The vector's type is deduced whole: clang cannot deduce a size through `Vector`.
template <class T, class Whole, class Combine>
T Reduce(Whole whole, Combine combine) {
  if constexpr (sizeof(Whole) == 2 * sizeof(T)) {
    return combine(whole[0], whole[1]);
  } else {
    Vector<T, sizeof(Whole) / 2> halves[2];
    memcpy(halves, &whole, sizeof(Whole));
    return Reduce<T>(combine(halves[0], halves[1]), combine);
  }
}
constexpr auto kLarger = [](auto a, auto b) { return a > b ? a : b; };
constexpr auto kSum = [](auto a, auto b) { return a + b; };

// Zeros.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t size) : block_(new char[size * sizeof(T) + kBytes]()) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { delete[] block_; }
  T* data() const { return reinterpret_cast<T*>(RoundUp(reinterpret_cast<intptr_t>(block_), kBytes)); }
  Vector<T>* vectors() const { return reinterpret_cast<Vector<T>*>(data()); }

 private:
  char* block_;
};

} // namespace
} // namespace jaxpretrain::INSTRUCTIONS
