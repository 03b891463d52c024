// QR, SVD and inverses of matrices with a few columns, one in each lane.
#include "small.h"

#include "gram.h"
#include "lanes.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

constexpr int kMostSweeps = 30;

// Householder's method, with LAPACK's signs. Each column of `a` ends as its Householder vector.
template <class T>
void Qr(const Matrices<T>& a, const Matrices<T>& basis, const Matrices<T>& upper, Vector<T>* strengths) {
  const Vector<T> zero = {};
  const auto reflect = [&](int64_t step, Vector<T>* column) {
    const Vector<T> pull = strengths[step] * Dot<T>(a[step] + step, column + step, a.height - step);
    for (int64_t row = step; row < a.height; ++row) column[row] -= pull * a[step][row];
  };
  for (int64_t step = 0; step < a.width; ++step) {
    for (int64_t row = 0; row < a.width; ++row) upper[step][row] = row < step ? a[step][row] : zero;
    Vector<T>* const own = a[step] + step;
    const int64_t count = a.height - step;
    const Vector<T> size = Normalise<T>(own, count), head = own[0];
    const Vector<T> tail = Dot<T>(own + 1, own + 1, count - 1), norm = Sqrt<T>(head * head + tail);
    const Vector<T> length = head < 0 ? -norm : norm, gain = tail == 0 ? zero : 1 / (head + length);
    upper[step][step] = size * (tail == 0 ? head : -length);
    strengths[step] = tail == 0 ? zero : 1 + head / length;
    own[0] = zero + 1;
    for (int64_t row = 1; row < count; ++row) own[row] *= gain;
    for (int64_t column = step + 1; column < a.width; ++column) reflect(step, a[column]);
  }
  basis.SetIdentity();
  for (int64_t step = a.width; step--;) {
    for (int64_t column = step; column < a.width; ++column) reflect(step, basis[column]);
  }
}

// A Jacobi rotation that makes two columns orthogonal. Returns whether any lane needed one.
template <class T>
bool Rotate(const Matrices<T>& a, const Matrices<T>& right, int64_t p, int64_t q) {
  const Vector<T> zero = {}, cross = Dot<T>(a[p], a[q], a.height);
  const Vector<T> first = Dot<T>(a[p], a[p], a.height), second = Dot<T>(a[q], a[q], a.height);
  constexpr T kEpsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;
  const Vector<T> bar = 2 * kEpsilon * Sqrt<T>(first * second);
  const auto skew = Abs<T>(cross) > (bar == 0 ? zero + T(INFINITY) : bar);
  if (!Any<T>(skew)) return false;
  const Vector<T> gap = second - first, reach = Sqrt<T>(gap * gap + 4 * cross * cross);
  const Vector<T> tangent = skew ? 2 * cross / (gap < 0 ? gap - reach : gap + reach) : zero;
  const Vector<T> cosine = 1 / Sqrt<T>(1 + tangent * tangent), sine = tangent * cosine;
  const auto rotate = [&](const Matrices<T>& m) {
    for (int64_t row = 0; row < m.height; ++row) {
      const Vector<T> x = m[p][row], y = m[q][row];
      m[p][row] = cosine * x - sine * y;
      m[q][row] = sine * x + cosine * y;
    }
  };
  rotate(a);
  rotate(right);
  return true;
}

// One-sided Jacobi (Hestenes, 1958). `a` ends as U, with zeros in the column of a zero value.
template <class T>
void Svd(const Matrices<T>& a, Vector<T>* values, const Matrices<T>& right) {
  const Vector<T> size = Normalise<T>(a[0], a.height * a.width);
  right.SetIdentity();
  bool rotated = true;
  for (int sweep = 0; rotated && sweep < kMostSweeps; ++sweep) {
    rotated = false;
    for (int64_t p = 0; p < a.width; ++p) {
      for (int64_t q = p + 1; q < a.width; ++q) rotated |= Rotate(a, right, p, q);
    }
  }
  // Below this, a column's squares vanish, so it was never rotated.
  constexpr T kLeast = sizeof(T) == 4 ? 1e-9 : 1e-75;
  for (int64_t column = 0; column < a.width; ++column) {
    const Vector<T> length = Sqrt<T>(Dot<T>(a[column], a[column], a.height));
    const Vector<T> gain = length < kLeast ? Vector<T>{} : 1 / length;
    for (int64_t row = 0; row < a.height; ++row) a[column][row] *= gain;
    values[column] = length < kLeast ? Vector<T>{} : length * size;
    for (int64_t place = column; place; --place) {
      const auto larger = values[place] > values[place - 1];
      Swap<T>(larger, values + place, values + place - 1, 1);
      Swap<T>(larger, a[place], a[place - 1], a.height);
      Swap<T>(larger, right[place], right[place - 1], a.width);
    }
  }
}

// Gauss-Jordan elimination on the columns, with partial pivoting.
template <class T>
void Invert(const Matrices<T>& a, const Matrices<T>& inverse) {
  const int64_t side = a.width;
  inverse.SetIdentity();
  for (int64_t step = 0; step < side; ++step) {
    for (int64_t column = step + 1; column < side; ++column) {
      const auto larger = Abs<T>(a[column][step]) > Abs<T>(a[step][step]);
      Swap<T>(larger, a[step], a[column], side);
      Swap<T>(larger, inverse[step], inverse[column], side);
    }
    const Vector<T> pivot = a[step][step];
    for (int64_t row = 0; row < side; ++row) a[step][row] /= pivot, inverse[step][row] /= pivot;
    for (int64_t column = 0; column < side; ++column) {
      const Vector<T> share = a[column][step];
      for (int64_t row = 0; column != step && row < side; ++row) {
        a[column][row] -= share * a[step][row];
        inverse[column][row] -= share * inverse[step][row];
      }
    }
  }
}

} // namespace

template <class T>
void Decompose(const Stack<T>& stack) {
  if (stack.operation == kGramSvd) return GramSvd(stack);
  const int64_t height = stack.height, width = stack.width;
  const Matrices<T> a(height, width), tall(height, width), square(width, width), line(width, 1);
  for (int64_t first = 0; first < stack.count; first += kLanes<T>) {
    const int count = stack.count - first < kLanes<T> ? stack.count - first : kLanes<T>;
    const auto write = [&](int result, const Matrices<T>& m, bool transposed = false) {
      m.Write(stack.results[result] + first * m.height * m.width, count, transposed);
    };
    a.Read(stack.matrices + first * height * width, count);
    if (stack.operation == kQr) {
      Qr<T>(a, tall, square, line[0]);
      write(0, tall), write(1, square);
    } else if (stack.operation == kSvd) {
      Svd<T>(a, line[0], square);
      write(0, a), write(1, line), write(2, square, true);
    } else {
      Invert(a, square);
      write(0, square);
    }
  }
}

template void Decompose(const Stack<float>&);
template void Decompose(const Stack<double>&);

} // namespace jaxpretrain::INSTRUCTIONS
