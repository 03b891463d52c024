// Prints what every kernel makes of fixed random inputs, so that two builds can be compared.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "discrepancy.h"
#include "normals.h"
#include "pass.h"
#include "small.h"
#include "starts.h"
#include "threefry.h"

using namespace jaxpretrain;

// The standard fixes this generator's output, but not that of its distributions.
std::mt19937 generator;

template <class T>
std::vector<T> Uniform(int64_t count, double low, double high) {
  std::vector<T> values(count);
  for (T& value : values) value = low + (high - low) * (generator() % 65536) / 65536;
  return values;
}

// A line: the kernel, the bytes of its floats, and one array.
template <class T, class Values>
void Print(const char* kernel, const Values& values) {
  std::printf("%s %zu", kernel, sizeof(T));
  for (double value : values) std::printf(" %.17g", value);
  std::printf("\n");
}

template <class T>
void Passes(Form form, int64_t columns, int64_t components) {
  const int64_t rows = 211, more[] = {0, 1, columns, columns * (columns + 1) / 2, columns, columns};
  const int64_t features = 1 + columns + more[form];
  auto x = Uniform<T>(rows * columns, -2, 2), origin = Uniform<T>(4 * features, -1, 1);
  const auto weight = Uniform<T>(rows, 0, 2), coefficients = Uniform<T>(features * components, -0.5, 0.5);
  if (form >= kByRules) {
    for (T& cell : x) cell = form == kByRulesWithGaps && cell > 1.5 ? NAN : T(int(cell + 2));
    for (int64_t feature = 0; feature < features; ++feature) {
      origin[feature] = feature % columns;
      origin[features + feature] = feature % 5;
      origin[2 * features + feature] = feature % 3;
      origin[3 * features + feature] = 4;
    }
  }
  std::vector<double> totals(features * components + 1);
  const Pass<T> pass{x.data(), weight.data(), origin.data(), coefficients.data(), columns, features, components, form};
  INSTRUCTIONS::Run(pass, 0, rows, totals.data());
  Print<T>("pass", totals);
}

template <class T>
void Stacks(Operation operation, int64_t width) {
  const int64_t count = 7, height = operation == kInverse ? width : 3 * width;
  auto matrices = Uniform<T>(count * height * width, -1, 1);
  // A graded diagonal keeps the singular values apart, and so the vectors stable.
  for (int64_t place = 0; place < count * width; ++place) {
    matrices[place / width * height * width + place % width * (width + 1)] += 4 * (1 + place % width);
  }
  std::vector<T> first(matrices.size()), second(count * width * width), third(second);
  INSTRUCTIONS::Decompose(Stack<T>{matrices.data(), count, height, width, operation, {first.data(), second.data(), third.data()}});
  // Rounding decides how many shifts an eigenvector takes, and so its sign.
  for (auto* vectors : {&first, &third}) {
    for (T& entry : *vectors) entry = operation == kGramSvd ? std::abs(entry) : entry;
  }
  for (const auto& result : {first, second, third}) Print<T>("small", result);
}

template <class T>
void Starts(int64_t size, int64_t width) {
  const int64_t count = 6;
  const auto rows = Uniform<T>(size * width, -3, 3), weight = Uniform<T>(size, 0.5, 2), uniforms = Uniform<T>(count, 0, 1);
  std::vector<T> seeds(count * width), merged(seeds);
  INSTRUCTIONS::Spread(Points<T>{rows.data(), weight.data(), size, width, count, seeds.data()}, uniforms.data());
  INSTRUCTIONS::Merge(Points<T>{rows.data(), weight.data(), size, width, count, merged.data()});
  for (const auto& result : {seeds, merged}) Print<T>("starts", result);
}

template <class T>
void Likelihoods(int64_t width, int64_t rank) {
  const int64_t count = 3, rows = width + 2;
  const auto root = Uniform<T>(count * rows * width, -1, 1), offset = Uniform<T>(count * width, -1, 1);
  const auto scale = Uniform<T>(count * width, 0.5, 2), loadings = Uniform<T>(count * width * rank, -1, 1);
  std::vector<T> value(count), by_offset(offset), by_scale(scale), by_loadings(loadings);
  INSTRUCTIONS::Evaluate(Discrepancies<T>{root.data(), offset.data(), scale.data(), loadings.data(), count, rows, width, rank,
                                   value.data(), by_offset.data(), by_scale.data(), by_loadings.data()});
  for (const auto& result : {value, by_offset, by_scale, by_loadings}) Print<T>("discrepancy", result);
  std::vector<T> covariance(count * width * width);
  for (int64_t cell = 0; cell < count * width * width; ++cell) {
    const T* const own = root.data() + cell / (width * width) * rows * width;
    for (int64_t row = 0; row < rows; ++row) covariance[cell] += own[row * width + cell / width % width] * own[row * width + cell % width];
  }
  INSTRUCTIONS::Evaluate(Discrepancies<T>{root.data(), offset.data(), scale.data(), loadings.data(), count, rows, width, rank,
                                   value.data(), by_offset.data(), by_scale.data(), by_loadings.data(), covariance.data(), 1000});
  for (const auto& result : {value, by_offset, by_scale, by_loadings}) Print<T>("discrepancy", result);
}

template <class T>
void All() {
  for (Form form : {kNearest, kSpherical, kDiagonal, kFull, kByRules, kByRulesWithGaps})
    for (int64_t columns : {3, 17})
      for (int64_t components : {2, 9, 33}) Passes<T>(form, columns, components);
  for (Operation operation : {kQr, kSvd, kInverse, kGramSvd})
    for (int64_t width : {1, 3, 8}) Stacks<T>(operation, width);
  for (int64_t size : {17, 40})
    for (int64_t width : {2, 7}) Starts<T>(size, width);
  for (int64_t width : {3, 7, 13, 50})
    for (int64_t rank : {1, 3, 5}) Likelihoods<T>(width, rank);
}

int main() {
  All<float>();
  All<double>();
  for (bool partitionable : {false, true}) {
    std::vector<float> out(1001);
    const Draws draws{{1, 2}, 1001, partitionable, out.data()};
    INSTRUCTIONS::Draw(draws, 0, draws.blocks());
    Print<float>("normals", out);
  }
  for (bool whole : {false, true}) {
    const uint32_t keys[] = {1, 2, 3, 4}, starts[] = {0, 7};
    std::vector<uint32_t> out(2 * 301 * (1 + whole));
    INSTRUCTIONS::Generate(Streams{keys, starts, 301, whole, out.data()}, 0, 2 * 301);
    Print<double>("threefry", std::vector<double>(out.begin(), out.end()));
  }
}
