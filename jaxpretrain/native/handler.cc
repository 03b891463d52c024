// XLA's entry to the kernels: it picks the vector instructions, and shares the work among threads.
// The Python module of each kernel has checked the shapes and the types.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "discrepancy.h"
#include "normals.h"
#include "pass.h"
#include "small.h"
#include "starts.h"
#include "threefry.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace jaxpretrain {
namespace {

// A part is worth a thread from this many multiply-adds. The parts follow from the shapes alone,
// and are summed in order, so the result does not depend on the threads.
constexpr int64_t kLeastWork = 1 << 23, kLeastRows = 768, kMostParts = 64, kMostTotals = 1 << 22;
constexpr int64_t kBlocksAPart = 1 << 19;

struct Progress {
  std::atomic<int64_t> claimed = 0;
  int64_t finished = 0;
  std::mutex lock;
  std::condition_variable changed;
};

// The caller works too, and waits only for parts that have begun, so a busy pool cannot stall it.
template <class Work>
void InParallel(ffi::ThreadPool pool, int64_t parts, const Work& work) {
  const auto progress = std::make_shared<Progress>();
  // A helper that starts late finds nothing to claim, and never touches `work`.
  const auto help = [progress, parts, work = &work] {
    for (int64_t part; (part = progress->claimed++) < parts;) {
      (*work)(part);
      const std::lock_guard held(progress->lock);
      if (++progress->finished == parts) progress->changed.notify_one();
    }
  };
  const int64_t threads = parts > 1 ? std::min(parts, pool.num_threads()) : 1;
  for (int64_t helper = 1; helper < threads; ++helper) pool.Schedule([help] { help(); });
  help();
  std::unique_lock held(progress->lock);
  progress->changed.wait(held, [&] { return progress->finished == parts; });
}

template <class T>
void Sum(ffi::ThreadPool pool, const Pass<T>& pass, int64_t rows, int64_t level, T* result) {
  while (rows && pass.weight[rows - 1] == 0) --rows; // padding
  const int64_t size = pass.features * pass.components + 1;
  const int64_t wanted = std::min({rows * size / kLeastWork, rows / kLeastRows, kMostTotals / size});
  const int64_t parts = std::clamp<int64_t>(wanted, 1, kMostParts);
  std::vector<double> totals(parts * size);
  InParallel(pool, parts, [&](int64_t part) {
    const int64_t begin = rows * part / parts, end = rows * (part + 1) / parts;
    JAXPRETRAIN_AT(level, Run<T>)(pass, begin, end, &totals[part * size]);
  });
  for (int64_t place = size; place < parts * size; place += size) {
    for (int64_t entry = 0; entry < size; ++entry) totals[entry] += totals[place + entry];
  }
  std::copy_n(totals.begin(), size, result);
}

ffi::Error OnPass(ffi::ThreadPool pool, ffi::AnyBuffer rows, ffi::AnyBuffer weight,
                  ffi::AnyBuffer origin, ffi::AnyBuffer coefficients, ffi::Buffer<ffi::PRED> wanted,
                  ffi::Result<ffi::AnyBuffer> result, int64_t form, int64_t level) {
  const auto run = [&](auto* totals) {
    using T = std::remove_pointer_t<decltype(totals)>;
    const auto data = [](ffi::AnyBuffer& b) { return static_cast<const T*>(b.untyped_data()); };
    const auto shape = coefficients.dimensions();
    const Pass<T> pass{data(rows),           data(weight), data(origin), data(coefficients),
                       rows.dimensions()[1], shape[0],     shape[1],     Form(form)};
    Sum(pool, pass, *wanted.typed_data() ? rows.dimensions()[0] : 0, level, totals);
  };
  if (rows.element_type() == ffi::F32) {
    run(static_cast<float*>(result->untyped_data()));
  } else {
    run(static_cast<double*>(result->untyped_data()));
  }
  return ffi::Error::Success();
}

ffi::Error OnNormals(ffi::ThreadPool pool, ffi::Buffer<ffi::U32> keys,
                     ffi::ResultBuffer<ffi::F32> result, bool partitionable, int64_t level) {
  const int64_t lanes = keys.element_count() / 2;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const uint32_t* const key = keys.typed_data() + 2 * lane;
    const int64_t count = result->element_count() / lanes;
    const Draws draws{{key[0], key[1]}, count, partitionable, result->typed_data() + lane * count};
    // Parts start at multiples of the vectors' width, so each draw takes the same instructions.
    InParallel(pool, (draws.blocks() - 1) / kBlocksAPart + 1, [&](int64_t part) {
      const int64_t begin = part * kBlocksAPart;
      JAXPRETRAIN_AT(level, Draw)(draws, begin, std::min(begin + kBlocksAPart, draws.blocks()));
    });
  }
  return ffi::Error::Success();
}

ffi::Error OnThreefry(ffi::ThreadPool pool, ffi::Buffer<ffi::U32> keys, ffi::RemainingArgs starts,
                      ffi::ResultBuffer<ffi::U32> result, bool whole, int64_t level) {
  const int64_t blocks = result->element_count() / (1 + whole);
  if (!blocks) return ffi::Error::Success(); // a vmap over no lanes
  const uint32_t* const first = starts.empty() ? nullptr : starts.get<ffi::Buffer<ffi::U32>>(0)->typed_data();
  const int64_t count = blocks / (keys.element_count() / 2);
  const Streams streams{keys.typed_data(), first, count, whole, result->typed_data()};
  InParallel(pool, (blocks - 1) / kBlocksAPart + 1, [&](int64_t part) {
    const int64_t begin = part * kBlocksAPart;
    JAXPRETRAIN_AT(level, Generate)(streams, begin, std::min(begin + kBlocksAPart, blocks));
  });
  return ffi::Error::Success();
}

ffi::Error OnMatrices(ffi::AnyBuffer matrices, ffi::RemainingRets results, int64_t operation,
                      int64_t level) {
  const auto run = [&](auto zero) {
    using T = decltype(zero);
    const auto shape = matrices.dimensions();
    const int64_t height = shape[shape.size() - 2], width = shape.back();
    const int64_t count = matrices.element_count() / (height * width);
    Stack<T> stack{matrices.typed_data<T>(), count, height, width, Operation(operation), {}};
    for (size_t index = 0; index < results.size(); ++index) {
      stack.results[index] = results.get<ffi::AnyBuffer>(index).value()->typed_data<T>();
    }
    JAXPRETRAIN_AT(level, Decompose<T>)(stack);
  };
  matrices.element_type() == ffi::F32 ? run(0.f) : run(0.);
  return ffi::Error::Success();
}

template <class T>
Points<T> PointsOf(ffi::AnyBuffer rows, ffi::AnyBuffer weight, ffi::AnyBuffer result) {
  const auto shape = result.dimensions();
  return {rows.typed_data<T>(), weight.typed_data<T>(), rows.dimensions()[0], shape[1], shape[0], result.typed_data<T>()};
}

ffi::Error OnSeeds(ffi::AnyBuffer rows, ffi::AnyBuffer weight, ffi::AnyBuffer uniforms,
                   ffi::Result<ffi::AnyBuffer> result, int64_t level) {
  const auto run = [&](auto zero) {
    using T = decltype(zero);
    JAXPRETRAIN_AT(level, Spread<T>)(PointsOf<T>(rows, weight, *result), uniforms.typed_data<T>());
  };
  rows.element_type() == ffi::F32 ? run(0.f) : run(0.);
  return ffi::Error::Success();
}

ffi::Error OnMerging(ffi::AnyBuffer rows, ffi::AnyBuffer weight, ffi::Result<ffi::AnyBuffer> result,
                     int64_t level) {
  const auto run = [&](auto zero) {
    using T = decltype(zero);
    JAXPRETRAIN_AT(level, Merge<T>)(PointsOf<T>(rows, weight, *result));
  };
  rows.element_type() == ffi::F32 ? run(0.f) : run(0.);
  return ffi::Error::Success();
}

ffi::Error OnDiscrepancy(ffi::AnyBuffer root, ffi::AnyBuffer covariance, ffi::AnyBuffer offset, ffi::AnyBuffer scale,
                         ffi::AnyBuffer loadings, ffi::RemainingRets results, double most_trace, int64_t level) {
  const auto run = [&](auto zero) {
    using T = decltype(zero);
    const auto result = [&](size_t index) {
      return index < results.size() ? results.get<ffi::AnyBuffer>(index).value()->typed_data<T>() : nullptr;
    };
    const auto shape = root.dimensions();
    const int64_t count = results.get<ffi::AnyBuffer>(0).value()->element_count();
    JAXPRETRAIN_AT(level, Evaluate<T>)({root.typed_data<T>(), offset.typed_data<T>(), scale.typed_data<T>(),
                                        loadings.typed_data<T>(), count, shape[shape.size() - 2], shape.back(),
                                        loadings.dimensions().back(), result(0), result(1), result(2), result(3),
                                        covariance.element_count() ? covariance.typed_data<T>() : nullptr, T(most_trace)});
  };
  root.element_type() == ffi::F32 ? run(0.f) : run(0.);
  return ffi::Error::Success();
}

} // namespace
} // namespace jaxpretrain

// An editable install keeps its old build after `git pull`. So a handler whose arguments change gets
// a new name: the old build then fails to load, and the user is told to build it again.
#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(MixturePass, jaxpretrain::OnPass,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::Buffer<ffi::PRED>>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<int64_t>("form")
                                  .Attr<int64_t>("level"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(Normals, jaxpretrain::OnNormals,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::Buffer<ffi::U32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Attr<bool>("partitionable")
                                  .Attr<int64_t>("level"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(Threefry, jaxpretrain::OnThreefry,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::Buffer<ffi::U32>>()
                                  .RemainingArgs()
                                  .Ret<ffi::Buffer<ffi::U32>>()
                                  .Attr<bool>("whole")
                                  .Attr<int64_t>("level"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(SmallMatrices, jaxpretrain::OnMatrices,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::AnyBuffer>()
                                  .RemainingRets()
                                  .Attr<int64_t>("operation")
                                  .Attr<int64_t>("level"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(Seeds, jaxpretrain::OnSeeds,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<int64_t>("level"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(Merging, jaxpretrain::OnMerging,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<int64_t>("level"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(DiscrepancyOfMoments, jaxpretrain::OnDiscrepancy,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .RemainingRets()
                                  .Attr<double>("most_trace")
                                  .Attr<int64_t>("level"));

// The best instructions that this processor has: 2 for AVX-512, 1 for AVX2, else 0.
extern "C" int BestLevel() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") ? 2 : 1;
#else
  return 0;
#endif
}
