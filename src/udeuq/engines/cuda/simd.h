// Takes the place of `native/simd.h`, with the same approximations.
#pragma once
#include "lane.h"

namespace udeuq {
using V = Lane<double>;
using Bits = Lane<uint64_t>;
}  // namespace udeuq

#include "operations.h"

namespace udeuq {

struct Tolerances {
  double rtol, atol;
};

// To two units in the last place, if b and 1 / b are normal numbers. A true division has a branch
// for the others, across which the compiler overlaps no work.
INLINE V quotient(V a, V b) {
#ifdef __CUDA_ARCH__
  double rough;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(b.x));
  const V miss = 1 - b * rough, first = a * rough;
  return first + first * (miss + miss * miss);
#else
  return a / b;
#endif
}

struct Exponential {
  V power_of_two, even, odd;
};

template <bool FAR>
INLINE Exponential split_exp(V x) {
  const V rounder = 0x1.8p52 + 1023;
  const V shifted = x * 1.4426950408889634 + rounder, n = shifted - rounder;
  const V r = FAR ? x - n * 0.693145751953125 - n * 1.4286068203094173e-6
                  : x - n * 0.6931471805599453;
  const V square = r * r;
  return {(V)((Bits)shifted << 52), (square * 30 + 3360) * square + 30240,
          ((square + 420) * square + 15120) * r};
}

// NaN stays NaN.
INLINE V clamp(V x, double limit) { return select(op_abs(x) > limit, std::copysign(limit, x.x), x); }

INLINE V op_exp(V x) {
  const auto [scale, even, odd] = split_exp<true>(lower(709, upper(-708, x)));
  return select(x < -708, V{}, select(x > 709, INF, quotient(even + odd, even - odd) * scale));
}

INLINE V op_ndtr(V x) { return 0.5 * std::erfc(x.x * -0.7071067811865476); }

INLINE V op_tanh(V x) {
  const auto [scale, even, odd] = split_exp<false>(clamp(x + x, 40));
  const V less = scale - 1, more = scale + 1;
  return quotient(less * even + more * odd, more * even + less * odd);
}

INLINE V op_sigmoid(V x) {
  const auto [scale, even, odd] = split_exp<false>(clamp(x, 690));
  const V top = scale * (even + odd);
  return quotient(top, top + (even - odd));
}

// Reflection for x < 0, ten steps of the recurrence, then the asymptotic series.
INLINE V op_digamma(V x) {
  const double pi = 3.141592653589793;
  V sum = any(x < 0) ? -pi / op_tan(pi * x) : V{};
  x = select(x < 0, 1 - x, x);
  for (int step = 0; step < 10; ++step) sum -= 1 / x, x += 1;
  const V z = 1 / (x * x);
  const V tail = 1 / 252. - z * (1 / 240. - z * (1 / 132. - z * (691 / 32760.)));
  return sum + op_log(x) - 0.5 / x - z * (1 / 12. - z * (1 / 120. - z * tail));
}

}  // namespace udeuq
