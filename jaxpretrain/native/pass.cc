// A tile of rows stays in the cache from its scores to its statistics.
//
// The components lie along the vectors' lanes. Both products then broadcast one feature at a time,
// so the rows are never transposed.
#include "pass.h"

#include <math.h>
#include <string.h>

#include "vectors.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

// kHeight rows by two vectors fill the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kHeight = 12;
#else
constexpr int kHeight = 6;
#endif
constexpr int kTile = 96;
// Sums move into float64 this often, so that they keep their digits.
constexpr int kTilesBetweenFlushes = 32;

// exp(x) for x <= 0, to within a few units in the last place. NaN stays NaN.
template <class T>
Vector<T> Exp(Vector<T> x) {
  constexpr bool kSingle = sizeof(T) == 4;
  // Adding this rounds to a whole number, which is left in the low bits with the exponent's bias.
  constexpr T kShifter = kSingle ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  const Vector<T> shifted = x * T(M_LOG2E) + kShifter, twos = shifted - kShifter;
  // log 2 in two parts, of which the first multiplies exactly.
  const Vector<T> rest = (x - twos * T(0x1.62ep-1)) - twos * T(3.1946184945309417232e-5);
  constexpr int kDegree = kSingle ? 7 : 13;
  double factorial = 1;
  for (int power = 2; power <= kDegree; ++power) factorial *= power;
  Vector<T> series = Vector<T>{} + T(1 / factorial);
#pragma GCC unroll 16
  for (int power = kDegree; power > 0; --power) {
    factorial /= power;
    series = series * rest + T(1 / factorial);
  }
  Vector<T> scale;
  if constexpr (kSingle) {
    scale = (Vector<T>)((Vector<uint32_t>)shifted << 23);
  } else {
    scale = (Vector<T>)((Vector<uint64_t>)shifted << 52);
  }
  // Far enough above the least normal number that no product with it is subnormal, and slow.
  return x < T(kSingle ? -70 : -650) ? Vector<T>{} : series * scale;
}

// out (kHeight, Width vectors) = or += left (kHeight, depth) right (depth, Width vectors).
template <class T, int Width, bool Add>
void Block(const T* left, int64_t down, int64_t across, const Vector<T>* right, int64_t depth,
           Vector<T>* out, int64_t stride) {
  Vector<T> sums[kHeight][Width] = {};
  for (int64_t step = 0; step < depth; ++step, left += across, right += stride) {
#pragma GCC unroll 16
    for (int row = 0; row < kHeight; ++row) {
      for (int part = 0; part < Width; ++part) sums[row][part] += left[row * down] * right[part];
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < kHeight; ++row) {
    for (int part = 0; part < Width; ++part) {
      Vector<T>& place = out[row * stride + part];
      place = Add ? place + sums[row][part] : sums[row][part];
    }
  }
}

// The next tile's rows, fetched a few lines at a time while the products keep the processor busy.
struct Ahead {
  const char *from, *end;
  void Fetch() {
    for (int line = 0; line < 24 && from < end; ++line, from += 64) __builtin_prefetch(from, 0, 2);
  }
};

template <class T, bool Add>
void Product(const T* left, int64_t height, int64_t down, int64_t across, const Vector<T>* right,
             int64_t depth, Vector<T>* out, int64_t vectors, Ahead& ahead) {
  for (int64_t part = 0; part < vectors; part += 2) {
    const auto block = part + 1 < vectors ? Block<T, 2, Add> : Block<T, 1, Add>;
    for (int64_t row = 0; row < height; row += kHeight) {
      ahead.Fetch();
      block(left + row * down, down, across, right + part, depth, out + row * vectors + part, vectors);
    }
  }
}

// Every feature of a row but the products of kFull.
template <class T>
void Expand(const Pass<T>& pass, const T* __restrict row, T* __restrict features) {
  const int64_t columns = pass.columns;
  const auto store = [](T* to, Vector<T> vector) { memcpy(to, &vector, kBytes); };
  T *const x = features + 1, *more = x + columns;
  features[0] = 1;
  Vector<T> squares = {};
  int64_t column = 0;
  for (; column + kLanes<T> <= columns; column += kLanes<T>) {
    const Vector<T> centred = Load(row + column) - Load(pass.origin + column);
    store(x + column, centred);
    squares += centred * centred;
    if (pass.form == kDiagonal) store(more + column, centred * centred);
  }
  T last_squares = 0;
  for (; column < columns; ++column) {
    const T centred = x[column] = row[column] - pass.origin[column];
    last_squares += centred * centred;
    if (pass.form == kDiagonal) more[column] = centred * centred;
  }
  if (pass.form == kSpherical) *more = (Reduce<T>(squares, kSum) + last_squares) / columns;
}

// Runs after `Expand` of the whole tile: reading what was only just written would stall. It writes
// whole vectors, so each row has one to spare.
template <class T>
void AddProducts(int64_t columns, T* features) {
  const T* const x = features + 1;
  T* more = features + 1 + columns;
  for (int64_t first = 0; first < columns; more += columns - first++) {
    for (int64_t second = first; second < columns; second += kLanes<T>) {
      const Vector<T> products = x[first] * Load(x + second);
      memcpy(more + second - first, &products, kBytes);
    }
  }
}

// A tile's features by rules. `rules` is `pass.origin` with its four rows `stride` apart.
template <class T>
void Apply(const Pass<T>& pass, const T* rows, int64_t count, const T* rules, const int* places,
           T* __restrict features, int64_t stride) {
  for (int64_t row = 0; row < count; ++row) {
    const T* const cells = rows + row * pass.columns;
    T* const own = features + row * stride;
#pragma GCC unroll 4
    for (int64_t feature = 0; feature < pass.features; ++feature) own[feature] = cells[places[feature]];
  }
  // From here up every number is whole, so adding it rounds a smaller one.
  constexpr T kWhole = sizeof(T) == 4 ? 0x1p23 : 0x1p52;
  const Vector<T> zero = {};
  for (int64_t first = 0; first < pass.features; first += kLanes<T>) {
    const Vector<T> rule = Load(rules + stride + first), shift = Load(rules + 2 * stride + first);
    const Vector<T> ceiling = Load(rules + 3 * stride + first);
    const Vector<T> broken = rule == T(kCount) || rule == T(kIsLevel) ? zero + T(NAN) : zero;
    for (int64_t row = 0; row < count; ++row) {
      Vector<T>& place = *reinterpret_cast<Vector<T>*>(features + row * stride + first);
      const Vector<T> cell = place, value = cell - shift;
      Vector<T> result = rule == T(kSquare) ? value * value : value;
      result = rule == T(kIsLevel) ? (value == 0 ? zero + 1 : zero) : result;
      result = rule >= T(kIsSeen) ? zero + 1 : result;
      const Vector<T> rounded = cell >= kWhole ? cell : (cell + kWhole) - kWhole;
      Vector<T> fault = rounded == cell ? zero : broken;
      fault = cell >= 0 ? fault : broken;
      result += cell < ceiling ? fault : broken;
      place = pass.form == kByRulesWithGaps ? (cell == cell ? result : zero) : result;
    }
  }
  for (int64_t row = 0; row < count; ++row) features[row * stride] = 1;
}

// Turns each row's scores into weighted responsibilities, and returns the weighted log-likelihood.
template <class T>
double Share(Vector<T>* scores, int64_t vectors, const T* weight, int64_t count, bool nearest) {
  T peaks[kTile], totals[kTile];
  for (int64_t row = 0; row < count; ++row) {
    Vector<T> peak = scores[row * vectors];
    for (int64_t part = 1; part < vectors; ++part) peak = kLarger(peak, scores[row * vectors + part]);
    peaks[row] = Reduce<T>(peak, kLarger);
  }
  Vector<T> lanes;
  for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = lane;
  for (int64_t row = 0; row < count; ++row) {
    Vector<T>*const own = scores + row * vectors, total = {};
    if (nearest) {
      // Minus the index of the first best component.
      Vector<T> first = total - T(INFINITY);
      for (int64_t part = vectors; part--;) {
        first = own[part] >= peaks[row] ? -(lanes + T(part * kLanes<T>)) : first;
      }
      const T place = -Reduce<T>(first, kLarger);
      for (int64_t part = 0; part < vectors; ++part) {
        own[part] = lanes + T(part * kLanes<T>) == place ? total + 1 : total;
      }
      totals[row] = 1;
    } else {
      for (int64_t part = 0; part < vectors; ++part) total += own[part] = Exp<T>(own[part] - peaks[row]);
      totals[row] = Reduce<T>(total, kSum);
    }
  }
  // Totals lie from 1 to the number of components, so a run of equal weights needs one logarithm.
  double sum = 0, product = 1;
  for (int64_t row = 0; row < count; ++row) {
    const T share = weight[row] / totals[row];
    for (int64_t part = 0; part < vectors; ++part) scores[row * vectors + part] *= share;
    sum += double(weight[row]) * peaks[row];
    product *= totals[row];
    if (row + 1 == count || weight[row + 1] != weight[row] || product > 1e250) {
      sum += weight[row] * log(product);
      product = 1;
    }
  }
  return sum;
}

} // namespace

template <class T>
void Run(const Pass<T>& pass, int64_t begin, int64_t end, double* totals) {
  const int64_t lanes = RoundUp(pass.components, kLanes<T>), vectors = lanes / kLanes<T>;
  const int64_t height = RoundUp(pass.features, kHeight);
  const bool by_rules = pass.form >= kByRules;
  const int64_t stride =
      by_rules ? RoundUp(height, kLanes<T>) : height + (pass.form == kFull ? kLanes<T> : 0);
  const Buffer<T> rules(by_rules * 4 * stride);
  const Buffer<int> places(by_rules * pass.features);
  for (int64_t entry = 0; by_rules && entry < 4 * pass.features; ++entry) {
    rules.data()[entry / pass.features * stride + entry % pass.features] = pass.origin[entry];
    if (entry < pass.features) places.data()[entry] = int(pass.origin[entry]);
  }
  const Buffer<T> coefficients(pass.features * lanes), sums(height * lanes);
  const Buffer<T> features(kTile * stride), scores(kTile * lanes);
  for (int64_t feature = 0; feature < pass.features; ++feature) {
    memcpy(coefficients.data() + feature * lanes, pass.coefficients + feature * pass.components,
           pass.components * sizeof(T));
  }
  // The spare lanes are components with zero responsibility.
  for (int64_t lane = pass.components; lane < lanes; ++lane) coefficients.data()[lane] = -INFINITY;

  for (int64_t start = begin, tiles = 1; start < end; start += kTile, ++tiles) {
    const int64_t count = end - start < kTile ? end - start : kTile;
    const T* const rows = pass.rows + start * pass.columns;
    if (by_rules) Apply(pass, rows, count, rules.data(), places.data(), features.data(), stride);
    for (int64_t row = 0; !by_rules && row < count; ++row) {
      Expand(pass, rows + row * pass.columns, features.data() + row * stride);
    }
    for (int64_t row = 0; pass.form == kFull && row < count; ++row) {
      AddProducts(pass.columns, features.data() + row * stride);
    }
    const int64_t next = end - start - count < kTile ? end - start : count + kTile;
    Ahead ahead{reinterpret_cast<const char*>(rows + count * pass.columns),
                reinterpret_cast<const char*>(rows + next * pass.columns)};
    Product<T, false>(features.data(), count, stride, 1, coefficients.vectors(), pass.features,
                      scores.vectors(), vectors, ahead);
    totals[pass.features * pass.components] +=
        Share<T>(scores.vectors(), vectors, pass.weight + start, count, pass.form == kNearest);
    Product<T, true>(features.data(), height, 1, stride, scores.vectors(), count,
                     sums.vectors(), vectors, ahead);
    if (tiles % kTilesBetweenFlushes && start + kTile < end) continue;
    for (int64_t feature = 0; feature < pass.features; ++feature) {
      for (int64_t component = 0; component < pass.components; ++component) {
        totals[feature * pass.components + component] += sums.data()[feature * lanes + component];
      }
    }
    memset(sums.data(), 0, height * lanes * sizeof(T));
  }
}

template void Run(const Pass<float>&, int64_t, int64_t, double*);
template void Run(const Pass<double>&, int64_t, int64_t, double*);

} // namespace jaxpretrain::INSTRUCTIONS
