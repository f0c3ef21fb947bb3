// Elementwise mathematics on GCC/Clang vector types. No operation mixes lanes, so a lane's bits
// never depend on its neighbours.
#pragma once
#include <cstdint>

// Types wider than the hardware's are more than twice as slow.
#ifndef LANES
#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

namespace udeuq {

typedef double V __attribute__((vector_size(8 * LANES)));
typedef decltype(V{} < V{}) Mask;
typedef uint64_t Bits __attribute__((vector_size(8 * LANES)));

constexpr double INF = __builtin_inf();
constexpr double NOT_A_NUMBER = __builtin_nan("");

struct Tolerances {
  double rtol, atol;
};

INLINE V all(double x) { return x - V{}; }
INLINE V unaligned(const double* x) {
  V loaded;
  __builtin_memcpy(&loaded, x, sizeof(V));
  return loaded;
}
INLINE V select(Mask test, V yes, V no) { return test ? yes : no; }
INLINE V truth(Mask test) { return select(test, all(1), V{}); }
INLINE bool any(Mask test) {
#if LANES == 4 && defined(__AVX__)
  return __builtin_ia32_movmskpd256((V)test);
#else
  int64_t found = 0;
  UNROLL for (int lane = 0; lane < LANES; ++lane) found |= test[lane];
  return found;
#endif
}

// These two return their second argument if either is NaN.
#if LANES == 4 && defined(__AVX__)
// Against a constant, GCC would compare and blend instead.
INLINE V lower(V a, V b) { return __builtin_ia32_minpd256(a, b); }
INLINE V upper(V a, V b) { return __builtin_ia32_maxpd256(a, b); }
#else
INLINE V lower(V a, V b) { return select(a < b, a, b); }
INLINE V upper(V a, V b) { return select(a > b, a, b); }
#endif

#define LANEWISE(name)                                                            \
  inline V op_##name(V x) {                                                       \
    for (int lane = 0; lane < LANES; ++lane) x[lane] = __builtin_##name(x[lane]); \
    return x;                                                                     \
  }
LANEWISE(log) LANEWISE(log10) LANEWISE(log1p) LANEWISE(sin) LANEWISE(cos) LANEWISE(tan)
LANEWISE(floor) LANEWISE(sqrt) LANEWISE(lgamma) LANEWISE(erfc)

INLINE V op_ndtr(V x) { return 0.5 * op_erfc(x * -0.7071067811865476); }

// Reflection for x < 0, ten steps of the recurrence, then the asymptotic series.
inline V op_digamma(V x) {
  const double pi = 3.141592653589793;
  V sum = any(x < 0) ? select(x < 0, -pi / op_tan(pi * x), V{}) : V{};
  x = select(x < 0, 1 - x, x);
  for (int step = 0; step < 10; ++step) sum -= 1 / x, x += 1;
  const V z = 1 / (x * x);
  const V tail = 1 / 252. - z * (1 / 240. - z * (1 / 132. - z * (691 / 32760.)));
  return sum + op_log(x) - 0.5 / x - z * (1 / 12. - z * (1 / 120. - z * tail));
}

inline V op_pow(V x, V power) {
  for (int lane = 0; lane < LANES; ++lane) x[lane] = __builtin_pow(x[lane], power[lane]);
  return x;
}

// exp(x) = 2^n (even + odd) / (even - odd) for |x| < 708, by the [5/5] Pade approximant on
// |r| <= log(2) / 2. Keeping the parts lets tanh and sigmoid get by with a single division.
struct Exponential {
  V power_of_two, even, odd;
};

template <bool FAR>
INLINE Exponential split_exp(V x) {
  const V rounder = all(0x1.8p52 + 1023);  // adding it leaves n + 1023 in the low bits
  const V shifted = x * 1.4426950408889634 + rounder, n = shifted - rounder;
  const V r = FAR ? x - n * 0.693145751953125 - n * 1.4286068203094173e-6
                  : x - n * 0.6931471805599453;
  const V square = r * r;
  return {(V)((Bits)shifted << 52), (square * 30 + 3360) * square + 30240,
          ((square + 420) * square + 15120) * r};
}

INLINE V op_exp(V x) {
  const auto [scale, even, odd] = split_exp<true>(lower(all(709), upper(all(-708), x)));
  return select(x < -708, V{}, select(x > 709, all(INF), (even + odd) / (even - odd) * scale));
}

INLINE V op_tanh(V x) {
  const auto [scale, even, odd] = split_exp<false>(lower(all(40), upper(all(-40), x + x)));
  const V less = scale - 1, more = scale + 1;
  return (less * even + more * odd) / (more * even + less * odd);
}

INLINE V op_sigmoid(V x) {
  const auto [scale, even, odd] = split_exp<false>(lower(all(690), upper(all(-690), x)));
  const V top = scale * (even + odd);
  return top / (top + (even - odd));
}

INLINE V op_abs(V x) { return (V)((Bits)x & (~Bits{} >> 1)); }
INLINE V op_softplus(V x) { return upper(V{}, x) + op_log1p(op_exp(-op_abs(x))); }
INLINE V op_min(V a, V b) { return select((b < a) | (b != b), b, a); }
INLINE V op_max(V a, V b) { return select((a < b) | (b != b), b, a); }
INLINE V op_snap(V x) { return select((x < 0) & (x > -1e-6), V{}, x); }
INLINE V op_scale(V cotangent, V partial) {
  return select(cotangent == 0, V{}, cotangent * partial);
}

}  // namespace udeuq
