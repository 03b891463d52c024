// With A the scaled loadings and [A; I] = Q R, a scaled row w, padded with zeros, leaves the residual
// e = w - Q f, where f = Q'w. The value is sum |e|^2 / 2 + log det R. Its gradient is e in w, and
// in A the top of (Q - sum e f') R^-T. The bottom of Q is R^-1.
#include "discrepancy.h"

#include <math.h>

#include "vectors.h"
#include "woodbury.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

constexpr int kRows = 4;

template <class T>
class Problem {
 public:
  explicit Problem(const Discrepancies<T>& all)
      : all_(all), width_(all.width), rank_(all.rank), length_(RoundUp(width_ + rank_, kLanes<T>)),
        vectors_(length_ / kLanes<T>), basis_(rank_ * length_), sum_fe_(rank_ * length_), scale_(length_),
        sum_ew_(length_), rows_(kRows * length_), padded_(kRows * length_), offset_e_(length_), fitted_(kRows * rank_) {}

  void Evaluate(int64_t index) {
    const T* const loadings = all_.loadings + index * width_ * rank_;
    memcpy(scale_.data(), all_.scale + index * width_, width_ * sizeof(T));
    memset(sum_fe_.data(), 0, rank_ * length_ * sizeof(T));
    memset(sum_ew_.data(), 0, length_ * sizeof(T));
    const double log_det = Orthonormalise(loadings);
    // A length that the compiler knows lets a block of rows stay in registers.
    const auto total = vectors_ == 1   ? &Problem::Squares<1>
                       : vectors_ == 2 ? &Problem::Squares<2>
                       : vectors_ == 3 ? &Problem::Squares<3>
                       : vectors_ == 4 ? &Problem::Squares<4>
                                       : &Problem::Squares<0>;
    all_.value[index] = log_det + (this->*total)(index) / 2;
    if (all_.loadings_gradient) WriteGradients(index, loadings);
  }

 private:
  T Dot(const Vector<T>* a, const Vector<T>* b) const {
    Vector<T> sum = {};
    for (int64_t part = 0; part < vectors_; ++part) sum += a[part] * b[part];
    return Reduce<T>(sum, kSum);
  }

  // Gram-Schmidt with reorthogonalisation, which is as accurate as Householder QR. Returns log det R.
  double Orthonormalise(const T* loadings) {
    double log_det = 0;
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
      log_det += log(norm);
    }
    return log_det;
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
        // Whole vectors are read where the root has room. The scale is zero past `width_`, which masks the excess.
        sources[row - first] = (all_.rows - row) * width_ >= length_ ? root + row * width_ : Padded(index, row, height);
      }
      total += Project<Vectors>(sources);
    }
    return total;
  }

  const T* Padded(int64_t index, int64_t row, int64_t height) {
    T* const to = padded_.data() + row % kRows * length_;
    const T* const last = row + 1 == height ? all_.offset + index * width_ : nullptr;
    const T* const from = row < all_.rows ? all_.root + (index * all_.rows + row) * width_ : last;
    from ? memcpy(to, from, width_ * sizeof(T)) : memset(to, 0, width_ * sizeof(T));
    return to;
  }

  template <int Vectors>
  T Project(const T* const* sources) {
    const int64_t vectors = Vectors ? Vectors : vectors_, rank = rank_;
    const bool gradients = all_.loadings_gradient;
    Vector<T> registers[Vectors ? Vectors * kRows : 1];
    Vector<T>*const rows = Vectors ? registers : rows_.vectors(), *const basis = basis_.vectors();
    Vector<T>*const sum_fe = sum_fe_.vectors(), *const sum_ew = sum_ew_.vectors(), *const offset_e = offset_e_.vectors();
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
      Vector<T> residuals[kRows], ew = {};
      for (int row = 0; row < kRows; ++row) residuals[row] = rows[part * kRows + row];
      for (int64_t factor = 0; factor < rank; ++factor) {
        for (int row = 0; row < kRows; ++row) residuals[row] -= fitted[factor * kRows + row] * basis[factor * vectors + part];
      }
      for (int row = 0; row < kRows; ++row) squares[row] += residuals[row] * residuals[row];
      if (!gradients) continue;
      for (int row = 0; row < kRows; ++row) ew += residuals[row] * rows[part * kRows + row];
      sum_ew[part] += ew;
      offset_e[part] = residuals[kRows - 1];
      for (int64_t factor = 0; factor < rank; ++factor) {
        Vector<T> fe = sum_fe[factor * vectors + part];
        for (int row = 0; row < kRows; ++row) fe += fitted[factor * kRows + row] * residuals[row];
        sum_fe[factor * vectors + part] = fe;
      }
    }
    return Reduce<T>((squares[0] + squares[1]) + (squares[2] + squares[3]), kSum);
  }

  void WriteGradients(int64_t index, const T* loadings) {
    const T* const scale = scale_.data();
    T*const d_loadings = all_.loadings_gradient + index * width_ * rank_, *const d_scale = all_.scale_gradient + index * width_;
    Vector<T>*const basis = basis_.vectors(), *const gradient_a = rows_.vectors();
    T* const d_offset = all_.offset_gradient + index * width_;
    for (int64_t column = 0; column < width_; ++column) d_offset[column] = scale[column] * offset_e_.data()[column];
    for (int64_t column = 0; column < width_; ++column) d_scale[column] = sum_ew_.data()[column] / scale[column];
    for (int64_t factor = 0; factor < rank_; ++factor) {
      for (int64_t part = 0; part < vectors_; ++part) {
        Vector<T> sum = {};
        for (int64_t other = factor; other < rank_; ++other) {
          const int64_t place = other * vectors_ + part;
          sum += (basis[place] - sum_fe_.vectors()[place]) * basis_.data()[other * length_ + width_ + factor];
        }
        gradient_a[part] = sum;
      }
      for (int64_t column = 0; column < width_; ++column) {
        d_loadings[column * rank_ + factor] = scale[column] * rows_.data()[column];
        d_scale[column] += loadings[column * rank_ + factor] * rows_.data()[column];
      }
    }
  }

  const Discrepancies<T>& all_;
  const int64_t width_, rank_, length_, vectors_;
  // With w, f and e as above: `sum_fe_` is sum f e', `sum_ew_` each column's sum of e w, `offset_e_`
  // the offset's e, and `fitted_` the f of a block of rows.
  const Buffer<T> basis_, sum_fe_, scale_, sum_ew_, rows_, padded_, offset_e_, fitted_;
};

template <class T, int Rank>
void EvaluateAll(const Discrepancies<T>& all) {
  Problem<T> problem(all);
  Woodbury<T, Rank> quick(all);
  for (int64_t index = 0; index < all.count; ++index) {
    if (!quick.Evaluate(index)) problem.Evaluate(index);
  }
}

} // namespace

template <class T>
void Evaluate(const Discrepancies<T>& all) {
  if constexpr (sizeof(T) == 4) {
    if (all.rank == 1) return EvaluateAll<T, 1>(all);
    if (all.rank == 2) return EvaluateAll<T, 2>(all);
    if (all.rank == 3) return EvaluateAll<T, 3>(all);
    if (all.rank == 4) return EvaluateAll<T, 4>(all);
    if (all.rank == 5) return EvaluateAll<T, 5>(all);
  }
  EvaluateAll<T, 0>(all);
}

template void Evaluate(const Discrepancies<float>&);
template void Evaluate(const Discrepancies<double>&);

} // namespace jaxpretrain::INSTRUCTIONS
