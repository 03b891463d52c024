// The discrepancy by Woodbury's identity, with one product with the covariance.
// models/factor/woodbury.py has the formulas, and the condition under which they keep their digits.
#pragma once

#include <math.h>

#include "discrepancy.h"
#include "vectors.h"

namespace jaxpretrain::INSTRUCTIONS {
namespace {

// A `Rank` that the compiler knows unrolls the small loops. Zero stands for any.
template <class T, int Rank>
class Woodbury {
 public:
  explicit Woodbury(const Discrepancies<T>& all)
      : all_(all), width_(all.width), length_(RoundUp(width_, kLanes<T>)), vectors_(length_ / kLanes<T>),
        scale_(length_), offset_(length_), diagonal_(length_), a_(rank() * length_), v_(rank() * length_), q_(rank() * length_),
        gradient_(length_), by_scale_(length_), by_offset_(length_), k_(rank() * rank()), h_(rank() * rank()), kh_(rank() * rank()),
        along_(rank()) {}

  // False, with nothing written, if this problem needs the residual form.
  bool Evaluate(int64_t index) {
    if (!all_.covariance || width_ < kLanes<T>) return false;
    const T* const covariance = all_.covariance + index * width_ * width_;
    const T trace = Read(index, covariance), most = all_.most_trace * width_;
    T *const k = k_.data(), *const h = h_.data(), strength = 0;
    Gram(a_, a_, k);
    for (int64_t factor = 0; factor < rank(); ++factor) strength += k[factor * (rank() + 1)]++;
    if (!(trace <= most && strength <= most)) return false;
    const double log_det = Invert(k);
    Multiply(covariance);
    Gram(v_, q_, h);
    T explained = 0;
    for (int64_t cell = 0; cell < rank() * rank(); ++cell) explained += k[cell] * h[cell];
    all_.value[index] = (log_det + trace - explained) / 2;
    if (all_.loadings_gradient) WriteGradients(index);
    return true;
  }

 private:
  int64_t rank() const { return Rank ? Rank : all_.rank; }

  // Returns tr M.
  T Read(int64_t index, const T* covariance) {
    const int64_t width = width_, rank = this->rank(), vectors = vectors_;
    const T* const loadings = all_.loadings + index * width * rank;
    memcpy(scale_.data(), all_.scale + index * width, width * sizeof(T));
    memcpy(offset_.data(), all_.offset + index * width, width * sizeof(T));
    T* const cells = diagonal_.data();
    for (int64_t column = 0; column < width; ++column) cells[column] = covariance[column * (width + 1)];
    for (int64_t factor = 0; factor < rank; ++factor) {
      T* const own = v_.data() + factor * length_;
      for (int64_t column = 0; column < width; ++column) own[column] = loadings[column * rank + factor];
    }
    Vector<T>*const scale = scale_.vectors(), *const offset = offset_.vectors(), *const diagonal = diagonal_.vectors();
    Vector<T>*const a = a_.vectors(), *const v = v_.vectors(), trace = {};
    for (int64_t part = 0; part < vectors; ++part) {
      diagonal[part] += offset[part] * offset[part];
      trace += scale[part] * scale[part] * diagonal[part];
      for (int64_t place = part; place < rank * vectors; place += vectors) {
        a[place] = scale[part] * v[place];
        v[place] = scale[part] * a[place];
      }
    }
    return Reduce<T>(trace, kSum);
  }

  T Dot(const Vector<T>* a, const Vector<T>* b) const {
    Vector<T> sum = {};
    for (int64_t part = 0; part < vectors_; ++part) sum += a[part] * b[part];
    return Reduce<T>(sum, kSum);
  }

  // left' right, which is symmetric.
  void Gram(const Buffer<T>& left, const Buffer<T>& right, T* to) const {
    for (int64_t row = 0; row < rank(); ++row) {
      for (int64_t column = 0; column <= row; ++column) {
        to[row * rank() + column] = to[column * rank() + row] = Dot(left.vectors() + row * vectors_, right.vectors() + column * vectors_);
      }
    }
  }

  // Gauss-Jordan in place. No pivot is below 1. Returns the log of the determinant.
  double Invert(T* matrix) const {
    const int64_t rank = this->rank();
    double determinant = 1;
    for (int64_t step = 0; step < rank; ++step) {
      T* const own = matrix + step * rank;
      const T inverse = 1 / own[step];
      determinant *= own[step];
      own[step] = 1;
      for (int64_t column = 0; column < rank; ++column) own[column] *= inverse;
      for (T* row = matrix; row < matrix + rank * rank; row += rank) {
        if (row == own) continue;
        const T multiple = row[step];
        row[step] = 0;
        for (int64_t column = 0; column < rank; ++column) row[column] -= multiple * own[column];
      }
    }
    return log(determinant);
  }

  // Q = (S + o o') V.
  void Multiply(const T* covariance) {
    // Blocks of up to twelve sums, which is what the registers hold.
    for (int64_t factor = 0; factor < rank(); factor += 6) {
      const int64_t left = rank() - factor;
      left == 1   ? Blocks<1, 4>(covariance, factor)
      : left == 2 ? Blocks<2, 4>(covariance, factor)
      : left == 3 ? Blocks<3, 4>(covariance, factor)
      : left == 4 ? Blocks<4, 3>(covariance, factor)
      : left == 5 ? Blocks<5, 2>(covariance, factor)
                  : Blocks<6, 2>(covariance, factor);
    }
    for (int64_t factor = 0; factor < rank(); ++factor) {
      const T along = along_.data()[factor] = Dot(v_.vectors() + factor * vectors_, offset_.vectors());
      for (int64_t part = 0; part < vectors_; ++part) q_.vectors()[factor * vectors_ + part] += along * offset_.vectors()[part];
    }
  }

  template <int Factors, int Parts>
  void Blocks(const T* covariance, int64_t factor) {
    for (int64_t part = 0; part < vectors_; part += Parts) Block<Factors, Parts>(covariance, factor, part);
  }

  template <int Factors, int Parts>
  void Block(const T* covariance, int64_t factor, int64_t first_part) {
    const int64_t width = width_, length = length_, last = width - kLanes<T>;
    // A vector that would pass the end of a row overlaps its neighbour instead.
    int64_t starts[Parts];
    for (int part = 0; part < Parts; ++part) {
      const int64_t start = (first_part + part) * kLanes<T>;
      starts[part] = start < last ? start : last;
    }
    const T* const v = v_.data() + factor * length;
    const int64_t next = covariance + width * width < all_.covariance + all_.count * width * width ? width * width : 0;
    Vector<T> sums[Factors][Parts] = {};
    for (int64_t row = 0; row < width; ++row, covariance += width) {
      // The next problem's matrix, which a stack too large for the cache has lost since the last step.
      for (int part = 0; part < Parts; part += 64 / kBytes) __builtin_prefetch(covariance + next + starts[part], 0, 2);
#pragma GCC unroll 4
      for (int part = 0; part < Parts; ++part) {
        const Vector<T> cells = Load(covariance + starts[part]);
#pragma GCC unroll 6
        for (int own = 0; own < Factors; ++own) sums[own][part] += cells * v[own * length + row];
      }
    }
    T* const q = q_.data() + factor * length;
#pragma GCC unroll 6
    for (int own = 0; own < Factors; ++own) {
#pragma GCC unroll 4
      for (int part = 0; part < Parts; ++part) {
        const Vector<T> sum = sums[own][part];
        memcpy(q + own * length + starts[part], &sum, kBytes);
      }
    }
  }

  void WriteGradients(int64_t index) {
    const int64_t width = width_, rank = this->rank(), vectors = vectors_;
    T*const k = k_.data(), *const kh = kh_.data(), *const khk = h_.data();
    Product(k, h_.data(), kh);
    Product(kh, k, khk);
    const Vector<T>*const scale = scale_.vectors(), *const a = a_.vectors(), *const q = q_.vectors();
    Vector<T>*const by_scale = by_scale_.vectors(), *const by_offset = by_offset_.vectors(), *const gradient = gradient_.vectors();
    // `by_scale` is the gradient times the scale, and `by_offset` the gradient over it, until the end.
    for (int64_t part = 0; part < vectors; ++part) {
      by_scale[part] = scale[part] * scale[part] * diagonal_.vectors()[part];
      by_offset[part] = scale[part] * offset_.vectors()[part];
    }
    for (int64_t factor = 0; factor < rank; ++factor) {
      const T along = along_.data()[factor];
      for (int64_t part = 0; part < vectors; ++part) {
        Vector<T> ak = {}, qk = {}, akhk = {};
        for (int64_t other = 0; other < rank; ++other) {
          ak += a[other * vectors + part] * k[factor * rank + other];
          qk += q[other * vectors + part] * k[factor * rank + other];
          akhk += a[other * vectors + part] * khk[factor * rank + other];
        }
        const Vector<T> by_a = ak + akhk - scale[part] * qk;
        gradient[part] = scale[part] * by_a;
        by_scale[part] += a[factor * vectors + part] * by_a - scale[part] * ak * q[factor * vectors + part];
        by_offset[part] -= ak * along;
      }
      T *const to = all_.loadings_gradient + index * width * rank + factor, *const from = gradient_.data();
      for (int64_t column = 0; column < width; ++column) to[column * rank] = from[column];
    }
    for (int64_t part = 0; part < vectors; ++part) by_scale[part] /= scale[part], by_offset[part] *= scale[part];
    memcpy(all_.scale_gradient + index * width, by_scale, width * sizeof(T));
    memcpy(all_.offset_gradient + index * width, by_offset, width * sizeof(T));
  }

  void Product(const T* left, const T* right, T* to) const {
    const int64_t rank = this->rank();
    for (int64_t row = 0; row < rank; ++row) {
      for (int64_t column = 0; column < rank; ++column) {
        T sum = 0;
        for (int64_t inner = 0; inner < rank; ++inner) sum += left[row * rank + inner] * right[inner * rank + column];
        to[row * rank + column] = sum;
      }
    }
  }

  const Discrepancies<T>& all_;
  const int64_t width_, length_, vectors_;
  // A, V and Q lie factor by factor. `diagonal_` is that of S + o o', and `along_` is V'o.
  const Buffer<T> scale_, offset_, diagonal_, a_, v_, q_, gradient_, by_scale_, by_offset_, k_, h_, kh_, along_;
};

} // namespace
} // namespace jaxpretrain::INSTRUCTIONS
