// One pass of a mixture's E-step, or of k-means, over some rows.
//
// With f(x) the features of a row, each component's score is coefficients' f(x - origin). The pass
// returns the weighted sum of logsumexp(scores), and of f times each component's responsibility.
#pragma once

#include <cstdint>

#include "instructions.h"

namespace jaxpretrain {

// What follows (1, x) among the features. native/mixture.py numbers them alike.
enum Form : int64_t {
  kNearest,   // nothing; the best component takes the whole row
  kSpherical, // the mean of the squares
  kDiagonal,  // each square
  kFull,      // x_i x_j for i <= j, row by row
  // These two have no x: each feature follows from one cell by a rule, which `origin` holds.
  kByRules,
  kByRulesWithGaps, // a feature of a NaN cell is zero
};

// With v a cell less its shift. A count or a level must be a whole number below its ceiling, or
// the feature is NaN.
enum Rule { kValue, kSquare, kCount, kIsLevel, kIsSeen };

template <class T>
struct Pass {
  const T *rows, *weight, *origin, *coefficients; // (n, d), (n), (d), (features, components)
  // By rules, `origin` is (4, features): each one's column, Rule, shift and ceiling.
  int64_t columns, features, components;
  Form form;
};

// Adds rows `begin` to `end` into `totals`: (features, components) sums, then the log-likelihood.
JAXPRETRAIN_FOR_EACH_SET(template <class T>
                         void Run(const Pass<T>&, int64_t begin, int64_t end, double* totals))

} // namespace jaxpretrain
