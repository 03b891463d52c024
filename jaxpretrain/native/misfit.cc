// With A the scaled loadings and [A; I] = Q R, a scaled row w, padded with zeros, leaves the residual
// e = w - Q f, where f = Q'w. The value is sum |e|^2 / 2 + log det R. Its slope is e in w, and in A
// the top of (Q - sum e f') R^-T. The bottom of Q is R^-1.
#include "misfit.h"

#include <math.h>

#include "vectors.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

constexpr int kRows = 4;

template <class T>
class Problem {
 public:
  explicit Problem(const Misfits<T>& all)
      : all_(all), width_(all.width), rank_(all.rank), length_(RoundUp(width_ + rank_, kLanes<T>)),
        vectors_(length_ / kLanes<T>), basis_(rank_ * length_), pulls_(rank_ * length_), scale_(length_),
        stretch_(length_), rows_(kRows * length_), spare_(kRows * length_), last_(length_), fitted_(kRows * rank_) {}

  void Measure(int64_t index) {
    const T* const loadings = all_.loadings + index * width_ * rank_;
    memcpy(scale_.data(), all_.scale + index * width_, width_ * sizeof(T));
    memset(pulls_.data(), 0, rank_ * length_ * sizeof(T));
    memset(stretch_.data(), 0, length_ * sizeof(T));
    const double volume = Orthonormalise(loadings);
    // A length that the compiler knows lets a block of rows stay in registers.
    const auto total = vectors_ == 1   ? &Problem::Squares<1>
                       : vectors_ == 2 ? &Problem::Squares<2>
                       : vectors_ == 3 ? &Problem::Squares<3>
                       : vectors_ == 4 ? &Problem::Squares<4>
                                       : &Problem::Squares<0>;
    all_.value[index] = volume + (this->*total)(index) / 2;
    if (all_.loadings_slope) WriteSlopes(index, loadings);
  }

 private:
  T Dot(const Vector<T>* a, const Vector<T>* b) const {
    Vector<T> sum = {};
    for (int64_t part = 0; part < vectors_; ++part) sum += a[part] * b[part];
    return Reduce<T>(sum, kSum);
  }

  // Gram and Schmidt's method, twice over, which is as exact as Householder's. Returns log det R.
  double Orthonormalise(const T* loadings) {
    double volume = 0;
    memset(basis_.data(), 0, rank_ * length_ * sizeof(T));
    for (int64_t factor = 0; factor < rank_; ++factor) {
      T* const cells = basis_.data() + factor * length_;
      for (int64_t column = 0; column < width_; ++column) cells[column] = scale_.data()[column] * loadings[column * rank_ + factor];
      cells[width_ + factor] = 1;
    }
    for (int64_t factor = 0; factor < rank_; ++factor) {
      Vector<T>* const own = basis_.vectors() + factor * vectors_;
      for (int round = 0; round < 2; ++round) {
        for (const Vector<T>* other = basis_.vectors(); other < own; other += vectors_) {
          const T overlap = Dot(own, other);
          for (int64_t part = 0; part < vectors_; ++part) own[part] -= overlap * other[part];
        }
      }
      const double norm = sqrt(Dot(own, own));
      for (int64_t part = 0; part < vectors_; ++part) own[part] *= T(1 / norm);
      volume += log(norm);
    }
    return volume;
  }

  // The sum of the residuals' squares. The offset is the last row, after rows of zeros that fill its block.
  template <int Vectors>
  double Squares(int64_t index) {
    const T* const root = all_.root + index * all_.rows * width_;
    const int64_t height = RoundUp(all_.rows + 1, kRows);
    double total = 0;
    for (int64_t first = 0; first < height; first += kRows) {
      const T* sources[kRows];
      for (int64_t row = first; row < first + kRows; ++row) {
        // Whole vectors are read where the root has room. The scale's zeros blank what is too much.
        sources[row - first] = (all_.rows - row) * width_ >= length_ ? root + row * width_ : Padded(index, row, height);
      }
      total += Project<Vectors>(sources);
    }
    return total;
  }

  const T* Padded(int64_t index, int64_t row, int64_t height) {
    T* const to = spare_.data() + row % kRows * length_;
    const T* const last = row + 1 == height ? all_.offset + index * width_ : nullptr;
    const T* const from = row < all_.rows ? all_.root + (index * all_.rows + row) * width_ : last;
    from ? memcpy(to, from, width_ * sizeof(T)) : memset(to, 0, width_ * sizeof(T));
    return to;
  }

  template <int Vectors>
  T Project(const T* const* sources) {
    const int64_t vectors = Vectors ? Vectors : vectors_, rank = rank_;
    const bool slopes = all_.loadings_slope;
    Vector<T> registers[Vectors ? Vectors * kRows : 1];
    Vector<T>*const rows = Vectors ? registers : rows_.vectors(), *const basis = basis_.vectors();
    Vector<T>*const pulls = pulls_.vectors(), *const stretch = stretch_.vectors(), *const last = last_.vectors();
    T* const fitted = fitted_.data();
#pragma GCC unroll 4
    for (int64_t part = 0; part < vectors; ++part) {
      for (int row = 0; row < kRows; ++row) rows[part * kRows + row] = Load(sources[row] + part * kLanes<T>) * scale_.vectors()[part];
    }
    for (int64_t factor = 0; factor < rank; ++factor) {
      Vector<T> sums[kRows] = {};
#pragma GCC unroll 4
      for (int64_t part = 0; part < vectors; ++part) {
        for (int row = 0; row < kRows; ++row) sums[row] += rows[part * kRows + row] * basis[factor * vectors + part];
      }
      for (int row = 0; row < kRows; ++row) fitted[factor * kRows + row] = Reduce<T>(sums[row], kSum);
    }
    Vector<T> squares[kRows] = {};
#pragma GCC unroll 4
    for (int64_t part = 0; part < vectors; ++part) {
      Vector<T> residuals[kRows], along = {};
      for (int row = 0; row < kRows; ++row) residuals[row] = rows[part * kRows + row];
      for (int64_t factor = 0; factor < rank; ++factor) {
        for (int row = 0; row < kRows; ++row) residuals[row] -= fitted[factor * kRows + row] * basis[factor * vectors + part];
      }
      for (int row = 0; row < kRows; ++row) squares[row] += residuals[row] * residuals[row];
      if (!slopes) continue;
      for (int row = 0; row < kRows; ++row) along += residuals[row] * rows[part * kRows + row];
      stretch[part] += along;
      last[part] = residuals[kRows - 1];
      for (int64_t factor = 0; factor < rank; ++factor) {
        Vector<T> pull = pulls[factor * vectors + part];
        for (int row = 0; row < kRows; ++row) pull += fitted[factor * kRows + row] * residuals[row];
        pulls[factor * vectors + part] = pull;
      }
    }
    return Reduce<T>((squares[0] + squares[1]) + (squares[2] + squares[3]), kSum);
  }

  void WriteSlopes(int64_t index, const T* loadings) {
    const T* const scale = scale_.data();
    T*const by_loadings = all_.loadings_slope + index * width_ * rank_, *const by_scale = all_.scale_slope + index * width_;
    Vector<T>*const basis = basis_.vectors(), *const slope = rows_.vectors();
    T* const by_offset = all_.offset_slope + index * width_;
    for (int64_t column = 0; column < width_; ++column) by_offset[column] = scale[column] * last_.data()[column];
    for (int64_t column = 0; column < width_; ++column) by_scale[column] = stretch_.data()[column] / scale[column];
    for (int64_t factor = 0; factor < rank_; ++factor) {
      for (int64_t part = 0; part < vectors_; ++part) {
        Vector<T> sum = {};
        for (int64_t other = factor; other < rank_; ++other) {
          const int64_t place = other * vectors_ + part;
          sum += (basis[place] - pulls_.vectors()[place]) * basis_.data()[other * length_ + width_ + factor];
        }
        slope[part] = sum;
      }
      for (int64_t column = 0; column < width_; ++column) {
        by_loadings[column * rank_ + factor] = scale[column] * rows_.data()[column];
        by_scale[column] += loadings[column * rank_ + factor] * rows_.data()[column];
      }
    }
  }

  const Misfits<T>& all_;
  const int64_t width_, rank_, length_, vectors_;
  // `pulls_` is sum f e', `stretch_` each column's sum of e w, and `last_` the offset's e.
  const Buffer<T> basis_, pulls_, scale_, stretch_, rows_, spare_, last_, fitted_;
};

} // namespace

template <class T>
void Measure(const Misfits<T>& all) {
  Problem<T> problem(all);
  for (int64_t index = 0; index < all.count; ++index) problem.Measure(index);
}

template void Measure(const Misfits<float>&);
template void Measure(const Misfits<double>&);

} // namespace jaxpretrain::INSTRUCTIONS
