// Each lane of a vector holds another point, so a distance needs no sum across lanes.
#include "starts.h"

#include <math.h>

#include "vectors.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

template <class T>
class Tiles {
 public:
  explicit Tiles(const Points<T>& points)
      : count(RoundUp(points.size, kLanes<T>) / kLanes<T>), width_(points.width), cells_(count * width_ * kLanes<T>) {
    for (int64_t row = 0; row < points.size; ++row) {
      for (int64_t column = 0; column < width_; ++column) (*this)(row, column) = points.rows[row * width_ + column];
    }
  }

  T& operator()(int64_t row, int64_t column) const {
    return cells_.data()[(row / kLanes<T> * width_ + column) * kLanes<T> + row % kLanes<T>];
  }

  void Copy(int64_t row, T* to) const {
    for (int64_t column = 0; column < width_; ++column) to[column] = (*this)(row, column);
  }

  Vector<T> SquaredDistances(int64_t tile, const T* point) const {
    const Vector<T>* const own = cells_.vectors() + tile * width_;
    Vector<T> sums[4] = {};
    const auto square = [&](int64_t column) { return (own[column] - point[column]) * (own[column] - point[column]); };
    int64_t column = 0;
    for (; column + 4 <= width_; column += 4) {
      for (int part = 0; part < 4; ++part) sums[part] += square(column + part);
    }
    for (; column < width_; ++column) sums[0] += square(column);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  const int64_t count;

 private:
  const int64_t width_;
  Buffer<T> cells_;
};

// The first row at which the running sum of the odds passes `share` of their total.
template <class T>
int64_t Pick(const T* odds, int64_t tiles, T share, double* edges) {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    double sum = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) sum += odds[tile * kLanes<T> + lane];
    edges[tile + 1] = edges[tile] + sum;
  }
  const double mark = share * edges[tiles];
  int64_t tile = 0;
  while (tile + 1 < tiles && edges[tile + 1] <= mark) ++tile;
  int64_t row = tile * kLanes<T>;
  for (double edge = edges[tile]; row + 1 < tiles * kLanes<T> && (edge += odds[row]) <= mark;) ++row;
  return row;
}

} // namespace

template <class T>
void Spread(const Points<T>& points, const T* uniforms) {
  const Tiles<T> tiles(points);
  const int64_t padded = tiles.count * kLanes<T>;
  const Buffer<T> weight(padded), odds(padded), nearest(padded);
  const Buffer<double> edges(tiles.count + 1);
  for (int64_t row = 0; row < points.size; ++row) weight.data()[row] = odds.data()[row] = points.weight[row];
  for (int64_t turn = 0; turn < points.count; ++turn) {
    const int64_t row = Pick(odds.data(), tiles.count, uniforms[turn], edges.data());
    T* const seed = points.out + turn * points.width;
    tiles.Copy(row < points.size ? row : points.size - 1, seed);
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const Vector<T> distances = tiles.SquaredDistances(tile, seed);
      Vector<T>& least = nearest.vectors()[tile];
      least = !turn ? distances : distances < least ? distances : least;
      odds.vectors()[tile] = weight.vectors()[tile] * least;
    }
  }
}

template <class T>
void Merge(const Points<T>& points) {
  const Tiles<T> centres(points);
  const int64_t size = points.size, padded = centres.count * kLanes<T>;
  const Buffer<T> masses(padded), prices(size * padded), point(points.width);
  const Buffer<int64_t> partners(size);
  const Buffer<char> flags(size);
  T *const mass = masses.data(), *const costs = prices.data();
  int64_t* const partner = partners.data(); // the first cheapest among the later centres, or `size`
  char* const merged = flags.data();

  const auto price = [&](int64_t one) {
    centres.Copy(one, point.data());
    for (int64_t tile = 0; tile < centres.count; ++tile) {
      const Vector<T> others = masses.vectors()[tile], total = others + mass[one];
      const Vector<T> pull = total > 0 ? others * mass[one] / total : Vector<T>{};
      prices.vectors()[one * centres.count + tile] = pull * centres.SquaredDistances(tile, point.data());
    }
  };
  const auto cost = [&](int64_t one) { return costs[one * padded + partner[one]]; };
  const auto match = [&](int64_t one) {
    partner[one] = size;
    for (int64_t other = one + 1; other < size; ++other) {
      if (!merged[other] && (partner[one] == size || costs[one * padded + other] < cost(one))) partner[one] = other;
    }
  };

  for (int64_t one = 0; one < size; ++one) mass[one] = points.weight[one];
  for (int64_t one = 0; one < size; ++one) price(one), match(one);
  for (int64_t left = size; left > points.count; --left) {
    int64_t kept = 0; // the first centre is never merged into another
    for (int64_t one = 1; one < size; ++one) {
      if (!merged[one] && partner[one] < size && cost(one) < cost(kept)) kept = one;
    }
    const int64_t gone = partner[kept];
    const T total = mass[kept] + mass[gone], share = total > 0 ? mass[gone] / total : 0;
    for (int64_t column = 0; column < points.width; ++column) {
      centres(kept, column) += share * (centres(gone, column) - centres(kept, column));
    }
    mass[kept] = total, merged[gone] = true;
    price(kept), match(kept);
    for (int64_t one = 0; one < gone; ++one) {
      if (merged[one] || one == kept) continue;
      const T now = costs[one * padded + kept] = costs[kept * padded + one];
      if (partner[one] == kept || partner[one] == gone || (one < kept && now <= cost(one))) match(one);
    }
  }
  for (int64_t one = 0, place = 0; one < size; ++one) {
    if (!merged[one]) centres.Copy(one, points.out + place++ * points.width);
  }
}

template void Spread(const Points<float>&, const float*);
template void Spread(const Points<double>&, const double*);
template void Merge(const Points<float>&);
template void Merge(const Points<double>&);

} // namespace jaxpretrain::INSTRUCTIONS
