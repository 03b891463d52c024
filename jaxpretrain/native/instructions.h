// Each kernel is compiled once for each set of vector instructions, into a namespace of that name.
#pragma once

#define JAXPRETRAIN_FOR_EACH_SET(...) \
  namespace baseline { __VA_ARGS__; } \
  namespace avx2 { __VA_ARGS__; }     \
  namespace avx512 { __VA_ARGS__; }

// The function `name` for the instructions numbered `level`.
#if defined(__x86_64__)
#define JAXPRETRAIN_AT(level, name) ((level) >= 2 ? avx512::name : (level) ? avx2::name : baseline::name)
#else
#define JAXPRETRAIN_AT(level, name) (baseline::name)
#endif
