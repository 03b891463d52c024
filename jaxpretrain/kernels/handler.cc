// XLA's entry to the pass: it picks the vector instructions, and shares the rows among threads.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "pass.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace jaxpretrain {
namespace {

// A part is worth a thread from this many multiply-adds. The parts follow from the shapes alone,
// and are summed in order, so the result does not depend on the threads.
constexpr int64_t kLeastWork = 1 << 23, kLeastRows = 768, kMostParts = 64, kMostTotals = 1 << 22;

template <class T>
Kernel<T> KernelFor([[maybe_unused]] int64_t level) {
#if defined(__x86_64__)
  if (level >= 2) return avx512::Run<T>;
  if (level == 1) return avx2::Run<T>;
#endif
  return baseline::Run<T>;
}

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
    KernelFor<T>(level)(pass, rows * part / parts, rows * (part + 1) / parts, &totals[part * size]);
  });
  for (int64_t place = size; place < parts * size; place += size) {
    for (int64_t entry = 0; entry < size; ++entry) totals[entry] += totals[place + entry];
  }
  std::copy_n(totals.begin(), size, result);
}

// kernels/mixture.py has checked the shapes and the types.
ffi::Error Handle(ffi::ThreadPool pool, ffi::AnyBuffer rows, ffi::AnyBuffer weight,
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

} // namespace
} // namespace jaxpretrain

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(MixturePass, jaxpretrain::Handle,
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

// The best instructions that this processor has: 2 for AVX-512, 1 for AVX2, else 0.
extern "C" int BestLevel() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") ? 2 : 1;
#else
  return 0;
#endif
}
