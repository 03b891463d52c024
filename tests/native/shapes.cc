// Runs the kernels over many shapes, for a sanitizer to watch, and counts the sound results.
#include <cmath>
#include <cstdio>
#include <vector>

#include "discrepancy.h"
#include "normals.h"
#include "pass.h"
#include "small.h"
#include "starts.h"
#include "threefry.h"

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

int CheckDraws(int64_t count, bool partitionable) {
  std::vector<float> out(count, NAN);
  const Draws draws{{1, 2}, count, partitionable, out.data()};
  INSTRUCTIONS::Draw(draws, 0, draws.blocks());
  double sum = 0;
  for (float draw : out) sum += draw;
  return std::abs(sum) < 5 * std::sqrt(count);
}

// Every word is written, and none of these happens to be zero.
int CheckStreams(int64_t keys, int64_t count, bool whole) {
  std::vector<uint32_t> words(2 * keys, 1), starts(keys, 2), out(keys * count * (1 + whole));
  const Streams streams{words.data(), whole ? starts.data() : nullptr, count, whole, out.data()};
  INSTRUCTIONS::Generate(streams, 0, keys * count);
  for (uint32_t word : out)
    if (!word) return 0;
  return 1;
}

// Every factor of twice the identity starts with 2, 1 or a half.
template <class T>
int CheckStack(Operation operation, int64_t count, int64_t height, int64_t width) {
  std::vector<T> matrices(count * height * width), tall(matrices), values(count * width);
  std::vector<T> square(count * width * width);
  for (int64_t place = 0; place < count * width; ++place) {
    matrices[place / width * height * width + place % width * (width + 1)] = 2;
  }
  T* const second = operation == kSvd ? values.data() : square.data();
  INSTRUCTIONS::Decompose(
      Stack<T>{matrices.data(), count, height, width, operation, {tall.data(), second, square.data()}});
  return operation == kInverse ? tall[0] == 0.5 : tall[0] == 1 && second[0] == 2;
}

// A matrix of ones has one singular value, the root of its size.
int CheckGram(int64_t count, int64_t height, int64_t width) {
  const int64_t side = height < width ? height : width;
  const std::vector<float> ones(count * height * width, 1);
  std::vector<float> left(count * height * side), values(count * side), right(count * side * width);
  INSTRUCTIONS::Decompose(
      Stack<float>{ones.data(), count, height, width, kGramSvd, {left.data(), values.data(), right.data()}});
  return std::abs(values[(count - 1) * side] - std::sqrt(height * width)) < 1e-4;
}

// Every seed and every merged centre of equal rows is that row, whatever the weights.
template <class T>
int CheckStarts(int64_t size, int64_t width, T mass) {
  const int64_t count = (size + 3) / 4;
  const std::vector<T> rows(size * width, 2), weight(size, mass), uniforms(count, 0.999);
  std::vector<T> seeds(count * width), merged(seeds);
  INSTRUCTIONS::Spread(Points<T>{rows.data(), weight.data(), size, width, count, seeds.data()}, uniforms.data());
  INSTRUCTIONS::Merge(Points<T>{rows.data(), weight.data(), size, width, count, merged.data()});
  return seeds == merged && seeds.back() == 2;
}

// With no loadings, the value is half the sum of squares, and the gradient in the offset is the offset.
template <class T>
int CheckDiscrepancies(int64_t rows, int64_t width, int64_t rank) {
  const std::vector<T> root(2 * rows * width, 1), ones(2 * width, 1), loadings(2 * width * rank);
  std::vector<T> value(2), by_offset(2 * width), by_scale(by_offset), by_loadings(loadings);
  INSTRUCTIONS::Evaluate(Discrepancies<T>{root.data(), ones.data(), ones.data(), loadings.data(), 2, rows, width, rank,
                                   value.data(), by_offset.data(), by_scale.data(), by_loadings.data()});
  const bool by_rows = value[1] == T(rows + 1) * width / 2 && by_offset == ones;
  const std::vector<T> covariance(2 * width * width, rows);
  value[1] = by_offset[0] = 0;
  INSTRUCTIONS::Evaluate(Discrepancies<T>{root.data(), ones.data(), ones.data(), loadings.data(), 2, rows, width, rank,
                                   value.data(), by_offset.data(), by_scale.data(), by_loadings.data(), covariance.data(), 100});
  return by_rows && value[1] == T(rows + 1) * width / 2 && by_offset == ones;
}

int main() {
  int passes = 0, draws = 0, stacks = 0, starts = 0, discrepancies = 0;
  for (int64_t rows : {0, 1, 3, 4, 21})
    for (int64_t width : {1, 7, 15, 16, 31, 47, 70})
      for (int64_t rank : {1, 2, 16})
        discrepancies += CheckDiscrepancies<float>(rows, width, rank) + CheckDiscrepancies<double>(rows, width, rank);
  for (int64_t size : {1, 2, 15, 16, 17, 33})
    for (int64_t width : {1, 4, 7})
      for (float mass : {0.f, 1.f, NAN})
        starts += CheckStarts<float>(size, width, mass) + CheckStarts<double>(size, width, mass);
  for (int64_t count : {1, 2, 255, 256, 257, 511, 513}) {
    draws += CheckDraws(count, false) + CheckDraws(count, true);
    draws += CheckStreams(3, count, false) + CheckStreams(count, 1, true);
  }
  for (Operation operation : {kQr, kSvd, kInverse})
    for (int64_t count : {1, 2, 7, 8, 9, 16, 17})
      for (int64_t width : {1, 2, 3, 8}) {
        const int64_t height = operation == kInverse ? width : width * width;
        stacks += CheckStack<float>(operation, count, height, width) +
                  CheckStack<double>(operation, count, height, width);
      }
  for (int64_t count : {1, 8, 9})
    for (int64_t height : {1, 2, 8, 9, 17})
      for (int64_t width : {1, 7, 16}) stacks += CheckGram(count, height, width);
  for (Form form : {kNearest, kSpherical, kDiagonal, kFull, kByRules, kByRulesWithGaps})
    for (int64_t rows : {0, 1, 13, 96, 97})
      for (int64_t columns : {1, 3, 11, 15, 16, 17})
        for (int64_t components : {1, 8, 16, 17, 32, 33})
          passes += Check<float>(form, rows, columns, components) +
                    Check<double>(form, rows, columns, components);
  std::printf("%d passes, %d draws, %d stacks, %d starts, %d discrepancies\n", passes, draws, stacks, starts, discrepancies);
}
