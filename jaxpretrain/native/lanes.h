// Each lane of a vector holds another matrix, so the textbook's loops run on many at once.
// No lane's result depends on its neighbours.
#pragma once

#include <math.h>

#include "vectors.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

template <class T>
class Matrices {
 public:
  Matrices(int64_t height, int64_t width) : height(height), width(width), cells_(height * width * kLanes<T>) {}
  Vector<T>* operator[](int64_t column) const { return cells_.vectors() + column * height; }

  // The lanes past `count` repeat the first matrix.
  template <class Stored>
  void Read(const Stored* from, int count, bool transposed = false) const {
    const int64_t down = transposed ? 1 : width, across = transposed ? height : 1;
    for (int64_t column = 0; column < width; ++column) {
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const Stored* const own = from + (lane < count ? lane : 0) * height * width;
        for (int64_t row = 0; row < height; ++row) Cell(row, column, lane) = own[row * down + column * across];
      }
    }
  }

  template <class Stored>
  void Write(Stored* to, int count, bool transposed = false) const {
    const int64_t down = transposed ? 1 : width, across = transposed ? height : 1;
    for (int64_t column = 0; column < width; ++column) {
      for (int lane = 0; lane < count; ++lane) {
        Stored* const own = to + lane * height * width;
        for (int64_t row = 0; row < height; ++row) own[row * down + column * across] = Cell(row, column, lane);
      }
    }
  }

  void SetIdentity() const {
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t row = 0; row < height; ++row) (*this)[column][row] = Vector<T>{} + T(row == column);
    }
  }

  const int64_t height, width;

 private:
  T& Cell(int64_t row, int64_t column, int lane) const {
    return cells_.data()[(column * height + row) * kLanes<T> + lane];
  }
  Buffer<T> cells_;
};

template <class T>
Vector<T> Abs(Vector<T> x) { return x < 0 ? -x : x; }

template <class T>
Vector<T> Sqrt(Vector<T> x) {
  for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = sizeof(T) == 4 ? sqrtf(x[lane]) : sqrt(x[lane]);
  return x;
}

template <class T>
Vector<T> Dot(const Vector<T>* a, const Vector<T>* b, int64_t count) {
  Vector<T> even = {}, odd = {};
  for (; count >= 2; count -= 2, a += 2, b += 2) even += a[0] * b[0], odd += a[1] * b[1];
  return count ? even + odd + a[0] * b[0] : even + odd;
}

// Divides by the largest entry, so that squares neither overflow nor vanish, and returns it.
// One entry that is not finite makes all of them NaN.
template <class T>
Vector<T> Normalise(Vector<T>* entries, int64_t count) {
  Vector<T> size = {}, fault = {};
  for (int64_t place = 0; place < count; ++place) {
    size = Abs<T>(entries[place]) > size ? Abs<T>(entries[place]) : size;
    fault += entries[place] * 0;
  }
  size = (size == 0 ? size + 1 : size) + fault;
  for (int64_t place = 0; place < count; ++place) entries[place] /= size;
  return size;
}

// Swaps two runs of entries in the lanes where `wanted` holds.
template <class T, class Mask>
void Swap(Mask wanted, Vector<T>* a, Vector<T>* b, int64_t count) {
  for (int64_t place = 0; place < count; ++place) {
    const Vector<T> first = a[place];
    a[place] = wanted ? b[place] : first;
    b[place] = wanted ? first : b[place];
  }
}

template <class T, class Mask>
bool Any(Mask mask) {
  bool any = false;
  for (int lane = 0; lane < kLanes<T>; ++lane) any |= mask[lane] != 0;
  return any;
}

} // namespace
} // namespace jaxpretrain::INSTRUCTIONS
