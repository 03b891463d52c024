// The SVD of a float32 matrix A from the eigenvectors of A'A, one matrix in each lane.
//
// Squaring loses half the digits, so the work is in float64, half of whose digits are float32's.
// Golub and Van Loan, Matrix Computations, section 8.3.
#pragma once

#include "lanes.h"
#include "small.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

using Wide = Vector<double>;
constexpr int kMostShifts = 60;

// out = sum_j weights[j] columns[j], over `count` columns from `first` and the rows from `top` down.
inline void Combine(const Matrices<double>& columns, int64_t first, int64_t count, const Wide* weights,
                    int64_t top, Wide* __restrict out) {
  constexpr int kBlock = 8;
  int64_t row = top;
  for (; row + kBlock <= columns.height; row += kBlock) {
    Wide sums[kBlock] = {};
    for (int64_t j = first; j < first + count; ++j) {
      for (int part = 0; part < kBlock; ++part) sums[part] += weights[j] * columns[j][row + part];
    }
    for (int part = 0; part < kBlock; ++part) out[row + part] = sums[part];
  }
  for (; row < columns.height; ++row) {
    Wide sum = {};
    for (int64_t j = first; j < first + count; ++j) sum += weights[j] * columns[j][row];
    out[row] = sum;
  }
}

// Householder's reduction of a symmetric matrix to Q T Q'. `off[i]` couples i and i + 1.
inline void Tridiagonalise(const Matrices<double>& a, const Matrices<double>& basis, Wide* diagonal, Wide* off,
                           Wide* image) {
  const int64_t side = a.width;
  const Wide zero = {};
  for (int64_t step = 0; step + 1 < side; ++step) {
    // The column ends as the Householder vector v, scaled so that the reflection is I - v v'.
    Wide* const normal = a[step];
    const int64_t top = step + 1, count = side - top;
    const Wide head = normal[top], norm = Sqrt<double>(Dot<double>(normal + top, normal + top, count));
    const Wide length = head < 0 ? -norm : norm;
    const Wide gain = norm < 1e-100 ? zero : 1 / Sqrt<double>(length * (length + head));
    off[step] = -length;
    normal[top] += length;
    for (int64_t row = top; row < side; ++row) normal[row] *= gain;
    Combine(a, top, count, normal, top, image);
    const Wide along = Dot<double>(normal + top, image + top, count) / 2;
    for (int64_t row = top; row < side; ++row) image[row] -= along * normal[row];
    for (int64_t column = top; column < side; ++column) {
      Wide* const own = a[column];
      const Wide first = image[column], second = normal[column];
      for (int64_t row = top; row < side; ++row) own[row] -= normal[row] * first + image[row] * second;
    }
  }
  off[side - 1] = zero;
  basis.SetIdentity();
  for (int64_t step = side; step--;) {
    diagonal[step] = a[step][step];
    for (int64_t column = step + 1; column < side; ++column) {
      Wide *const own = basis[column], *const normal = a[step];
      const Wide pull = Dot<double>(normal + step + 1, own + step + 1, side - step - 1);
      for (int64_t row = step + 1; row < side; ++row) own[row] -= pull * normal[row];
    }
  }
}

// The QL algorithm with explicit Wilkinson shifts, for a matrix of norm about 1. The rotations
// gather in `basis`. In a lane that has converged they are the identity.
inline void Diagonalise(Wide* diagonal, Wide* off, const Matrices<double>& basis) {
  const int64_t side = basis.width;
  const Wide zero = {}, one = zero + 1;
  for (int64_t first = 0; first + 1 < side; ++first) {
    for (int round = 0; round < kMostShifts; ++round) {
      const auto open = Abs<double>(off[first]) > 0x1p-55;
      if (!Any<double>(open)) break;
      const Wide half = (diagonal[first + 1] - diagonal[first]) / 2, square = off[first] * off[first];
      const Wide reach = Sqrt<double>(half * half + square);
      const Wide shift = diagonal[first] - square / (half < 0 ? half - reach : half + reach);
      Wide pivot = diagonal[side - 1] - shift, cosine = one, sine = zero;
      for (int64_t place = side - 2; place >= first; --place) {
        const Wide coupling = cosine * off[place], carried = cosine * pivot, own = diagonal[place] - shift;
        const Wide radius = Sqrt<double>(pivot * pivot + off[place] * off[place]);
        const auto turns = open & (radius > 1e-100);
        off[place + 1] = open ? sine * radius : off[place + 1];
        cosine = turns ? pivot / radius : one;
        sine = turns ? off[place] / radius : zero;
        pivot = cosine * own - sine * coupling;
        diagonal[place + 1] = open ? carried + sine * (cosine * coupling + sine * own) + shift : diagonal[place + 1];
        Wide *const left = basis[place], *const right = basis[place + 1];
        for (int64_t row = 0; row < side; ++row) {
          const Wide x = left[row], y = right[row];
          left[row] = cosine * x - sine * y;
          right[row] = sine * x + cosine * y;
        }
      }
      off[first] = open ? sine * pivot : off[first];
      diagonal[first] = open ? cosine * pivot + shift : diagonal[first];
    }
  }
}

// A selection sort, so that each column moves at most once in each lane.
inline void SortFalling(Wide* values, const Matrices<double>& vectors) {
  for (int64_t place = 0; place < vectors.width; ++place) {
    Wide largest = values[place];
    for (int64_t other = place; other < vectors.width; ++other) largest = kLarger(values[other], largest);
    for (int64_t other = place + 1; other < vectors.width; ++other) {
      const auto found = (values[other] == largest) & (values[place] < largest);
      if (!Any<double>(found)) continue;
      Swap<double>(found, values + place, values + other, 1);
      Swap<double>(found, vectors[place], vectors[other], vectors.height);
    }
  }
}

// A value below float32's rounding of the largest is zero, and so is its vector on the longer side.
template <class T>
void GramSvd(const Stack<T>& stack) {
  const bool wide = stack.width > stack.height;
  const int64_t length = wide ? stack.width : stack.height, side = wide ? stack.height : stack.width;
  const Matrices<double> a(length, side), longer(length, side), gram(side, side), shorter(side, side);
  const Matrices<double> values(side, 1), spare(side, 2);
  for (int64_t first = 0; first < stack.count; first += kLanes<double>) {
    const int count = stack.count - first < kLanes<double> ? stack.count - first : kLanes<double>;
    a.Read(stack.matrices + first * length * side, count, wide);
    const Wide zero = {}, norm = Sqrt<double>(Dot<double>(a[0], a[0], length * side));
    // An entry that is not finite makes this NaN.
    const Wide gain = norm == 0 ? zero : 1 / norm + 0 * norm;
    for (int64_t place = 0; place < length * side; ++place) a[0][place] *= gain;
    for (int64_t column = 0; column < side; ++column) {
      for (int64_t row = 0; row <= column; ++row) gram[column][row] = gram[row][column] = Dot<double>(a[row], a[column], length);
    }
    Tridiagonalise(gram, shorter, values[0], spare[0], spare[1]);
    Diagonalise(values[0], spare[0], shorter);
    SortFalling(values[0], shorter);
    const Wide least = 0x1p-46 * values[0][0];
    for (int64_t column = 0; column < side; ++column) {
      const auto null = values[0][column] <= least;
      const Wide value = Sqrt<double>(null ? zero + 1 : values[0][column]), inverse = null ? zero : 1 / value;
      Combine(a, 0, side, shorter[column], 0, longer[column]);
      for (int64_t row = 0; row < length; ++row) longer[column][row] *= inverse;
      values[0][column] = null ? zero : value * norm;
    }
    const Matrices<double>&left = wide ? shorter : longer, &right = wide ? longer : shorter;
    left.Write(stack.results[0] + first * stack.height * side, count);
    values.Write(stack.results[1] + first * side, count);
    right.Write(stack.results[2] + first * stack.width * side, count, true);
  }
}

} // namespace
} // namespace jaxpretrain::INSTRUCTIONS
