// Runs the pass over many shapes, for a sanitizer to watch. The counts must sum to the rows.
#include <cmath>
#include <cstdio>
#include <vector>

#include "pass.h"

using namespace jaxpretrain;

template <class T>
int Check(Form form, int64_t rows, int64_t columns, int64_t components) {
  const int64_t more[] = {0, 1, columns, columns * (columns + 1) / 2, columns, 0};
  const int64_t features = 1 + columns + more[form];
  const std::vector<T> x(rows * columns, 1), weight(rows, 1);
  std::vector<T> origin(form >= kByRules ? 4 * features : columns, 2);
  for (int64_t feature = 0; form >= kByRules && feature < features; ++feature) {
    origin[feature] = feature % columns;
    origin[features + feature] = feature % 5;
  }
  const std::vector<T> coefficients(features * components, 0.125);
  std::vector<double> totals(features * components + 1);
  const Pass<T> pass{x.data(), weight.data(), origin.data(), coefficients.data(),
                     columns,  features,      components,    form};
  INSTRUCTIONS::Run(pass, 0, rows, totals.data());
  double count = 0;
  for (int64_t component = 0; component < components; ++component) count += totals[component];
  return std::abs(count - rows) < 1e-2;
}

int main() {
  int passes = 0;
  for (Form form : {kNearest, kSpherical, kDiagonal, kFull, kByRules, kByRulesWithGaps})
    for (int64_t rows : {0, 1, 13, 96, 97})
      for (int64_t columns : {1, 3, 11, 15, 16, 17})
        for (int64_t components : {1, 8, 16, 17, 32, 33})
          passes += Check<float>(form, rows, columns, components) +
                    Check<double>(form, rows, columns, components);
  std::printf("%d passes\n", passes);
}
