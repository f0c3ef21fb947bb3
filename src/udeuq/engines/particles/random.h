// Random numbers, one particle in each lane. A lane's numbers follow from its key alone, so that a
// particle's path can be made again without the others.
#pragma once
#include "particles/logarithms.h"
#include "particles/normals.h"

// A formula is a long chain of operations that wait for one another. A short loop over independent
// blocks lets the processor overlap them.
#define TURNS(count) _Pragma("GCC unroll 1") for (int k = 0; k < (count); ++k)
#define SIDE_BY_SIDE TURNS(K)

namespace udeuq {

struct UniformPair {
  V first, second;
};

// A loop whose length depends on the lanes' values must draw from a `fork`. Otherwise one lane
// would move the others along their streams.
struct Random {
  Bits key;

  INLINE Bits bits() { return (Bits)mix_words((Words)(key += GOLDEN)); }
  INLINE Random fork() { return {bits()}; }
  INLINE Random aside() const { return {~key}; }  // another stream, which leaves this one as it is

  // Strictly between 0 and 1.
  INLINE V uniform() { return (V)(bits() >> 12 | 0x3ff0000000000000) - (1 - 0x1p-53); }

  // The same with 32 bits each.
  INLINE UniformPair uniforms() {
    const Bits drawn = bits(), one = Bits{} + 0x3ff0000000000000;
    const double shift = 1 - 0x1p-33;
    return {(V)(drawn >> 32 << 20 | one) - shift, (V)(drawn << 32 >> 12 | one) - shift};
  }
};

// Below this mean, a count is drawn by inverting its distribution, and above it by rejection.
constexpr double LARGE_MEAN = 10;

// Inverts a distribution with P(0) = `mass` and P(k) = P(k - 1) (a / k - b).
INLINE V invert(V u, V mass, V a, V b, Mask open) {
  V count = {};
  for (int k = 1; any(open &= u > mass) && k < 100; ++k) {
    count += truth(open);
    u -= mass;
    mass *= a * (1.0 / k) - b;
  }
  return count;
}

// The algorithm PTRS of Hörmann (1993), for the lanes that are `open`.
inline V large_poisson(Random random, V mean, Mask open) {
  const V b = 0.931 + 2.53 * op_sqrt(mean), a = 0.02483 * b - 0.059;
  const V sure = 0.9277 - 3.6224 / (b - 2);
  V count = {};
  while (any(open)) {
    const auto [first, v] = random.uniforms();
    const V u = first - 0.5, edge = 0.5 - op_abs(u);
    const V k = whole_part((2 * a / edge + b) * u + mean + 0.43);
    Mask taken = (edge >= 0.07) & (v <= sure);
    if (any(open & ~taken)) {
      const V height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b);
      const V density = k * positive_log(mean) - mean - positive_lgamma(k + 1);
      taken |= (k >= 0) & (positive_log(height) <= density);
    }
    count = select(open & taken, k, count);
    open &= ~taken;
  }
  return count;
}

// The algorithm BTRS of Hörmann (1993), for p <= 1/2 and the lanes that are `open`.
inline V large_binomial(Random random, V n, V p, Mask open) {
  const V spread = op_sqrt(n * p * (1 - p)), b = 1.15 + 2.53 * spread;
  const V a = 0.0248 * b + 0.01 * p - 0.0873, sure = 0.92 - 4.2 / b;
  V count = {};
  while (any(open)) {
    const auto [first, v] = random.uniforms();
    const V u = first - 0.5, edge = 0.5 - op_abs(u);
    const V k = whole_part((2 * a / edge + b) * u + n * p + 0.5);
    Mask taken = (edge >= 0.07) & (v <= sure);
    if (any(open & ~taken)) {
      const V mode = whole_part((n + 1) * p);
      const V height = v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b);
      const V density = positive_lgamma(mode + 1) + positive_lgamma(n - mode + 1) -
                        positive_lgamma(k + 1) - positive_lgamma(n - k + 1) +
                        (k - mode) * positive_log(p / (1 - p));
      taken |= positive_log(height) <= density;
    }
    taken &= (k >= 0) & (k <= n);
    count = select(open & taken, k, count);
    open &= ~taken;
  }
  return count;
}

// Counts past this are not whole numbers in a double, and would keep a rejection loop going.
constexpr double MOST_COUNT = 1e14;

// Most counts of a small population are zero. A uniform number below 1 - mean shows that at once.
INLINE Mask is_surely_zero(V u, V mean) { return (u < 1 - mean) & (mean >= 0) & (mean < 0.5); }

inline V full_poisson(Random own, V u, V mean) {
  const Mask small = (mean >= 0) & (mean < LARGE_MEAN);
  const Mask large = (mean >= LARGE_MEAN) & (mean < MOST_COUNT);
  V count = invert(u, op_exp(-mean), mean, V{}, small & ~is_surely_zero(u, mean));
  if (any(large)) count += large_poisson(own.fork(), mean, large);
  return select(small | large, count, all(NOT_A_NUMBER));
}

INLINE V poisson(Random& random, V mean) {
  const V u = random.uniform();
  return any(~is_surely_zero(u, mean)) ? full_poisson(random.aside(), u, mean) : V{};
}

inline V full_binomial(Random own, V u, V n, V hazard) {
  const Mask zero = is_surely_zero(u, n * hazard);
  const V stay = op_exp(-hazard);
  // 1 - stay, with its digits where the hazard is tiny.
  const V leave = select(hazard < 1e-5, hazard * (1 - 0.5 * hazard), 1 - stay);
  const Mask flipped = stay < leave, valid = (hazard >= 0) & (n >= 0) & (n < MOST_COUNT);
  const V p = lower(stay, leave), odds = p / (1 - p);
  const Mask small = valid & (n * p < LARGE_MEAN), large = valid & ~small;
  if (any(flipped)) hazard = select(flipped, -positive_log(1 - p), hazard);
  V count = lower(n, invert(u, op_exp(-n * hazard), (n + 1) * odds, odds, small & ~zero));
  if (any(large)) count += large_binomial(own.fork(), n, p, large);
  return select(zero, V{}, select(valid, select(flipped, n - count, count), all(NOT_A_NUMBER)));
}

// Of n trials, each of which fails with probability exp(-total / n).
INLINE V binomial(Random& random, V n, V total) {
  const V u = random.uniform();
  const Mask zero = (n == 0) | is_surely_zero(u, total);
  if (!any(~zero)) return V{};
  return select(zero, V{}, full_binomial(random.aside(), u, n, select(zero, V{}, total / n)));
}

// How many of n go the first way, when the two ways have these rates.
INLINE V split(Random& random, V n, V first, V second) {
  const V u = random.uniform(), rare = lower(first, second), common = upper(first, second);
  // The hazard of the rare way is at most rare / common.
  const Mask zero = (n == 0) | (n * rare < lower(all(0.5), 1 - u) * common);
  V count = {};
  if (any(~zero)) {
    const V hazard = select(zero, V{}, particles::op_log1p(rare / common));
    count = select(zero, V{}, full_binomial(random.aside(), u, n, hazard));
  }
  return select(first < second, count, n - count);
}

// A normal number and a uniform one from each of K streams.
template <int K>
INLINE void normals_and_uniforms(Random* random, V* normal, V* uniform) {
  constexpr int PAIRS = (K + 1) / 2;
  Bits drawn[2 * PAIRS] = {};
  Words words[PAIRS];
  Floats both[PAIRS];
  EACH drawn[k] = random[k].bits();
  EACH uniform[k] = (V)(drawn[k] >> 32 << 20 | 0x3ff0000000000000) - (1 - 0x1p-33);
  UNROLL for (int i = 0; i < PAIRS; ++i) words[i] = low_words(drawn[2 * i], drawn[2 * i + 1]);
  normal_quantiles<PAIRS>(words, both);
  EACH normal[k] = widen(reinterpret_cast<const LaneFloats*>(both)[k]);
}

// Marsaglia and Tsang's (2000) method, with mean 1, for K blocks. Each loop is short, so that the
// processor overlaps its turns.
template <int K>
struct Gamma {
  V d[K], c[K], value[K], spare[K];
  Mask open[K];

  INLINE Gamma(Random* random, const V* shape) {
    Random own[K];
    SIDE_BY_SIDE {
      d[k] = shape[k] + truth(shape[k] < 1) - 1 / 3., c[k] = 1 / op_sqrt(9 * d[k]);
      own[k] = random[k].fork(), open[k] = (shape[k] > 0) & (shape[k] < INF);
      value[k] = spare[k] = all(NOT_A_NUMBER);
    }
    attempt<K>(own, 0);
    SIDE_BY_SIDE while (any(open[k])) attempt<1>(own, k);
    // A shape below 1 was raised by 1, and a power of a uniform number takes that back.
    SIDE_BY_SIDE spare[k] /= shape[k], value[k] /= shape[k];
    SIDE_BY_SIDE if (any(shape[k] < 1)) value[k] *= select(shape[k] < 1, op_exp(spare[k]), all(1));
  }

  template <int COUNT>
  INLINE void attempt(Random* random, int first) {
    V x[COUNT], u[COUNT], cube[COUNT], bound[COUNT];
    normals_and_uniforms<COUNT>(random + first, x, u);
    TURNS(COUNT) {
      const V root = 1 + c[first + k] * x[k];
      cube[k] = root * root * root;
    }
    TURNS(COUNT) u[k] = positive_log(u[k]);
    TURNS(COUNT) bound[k] = positive_log(cube[k]);
    TURNS(COUNT) {
      const int own = first + k;
      const V margin = u[k] - 0.5 * x[k] * x[k] - d[own] * (1 - cube[k] + bound[k]);
      const Mask taken = open[own] & (margin < 0) & (cube[k] > 0);
      value[own] = select(taken, d[own] * cube[k], value[own]);
      spare[own] = select(taken, margin, spare[own]);  // the logarithm of a fresh uniform number
      open[own] &= ~taken;
    }
  }
};

}  // namespace udeuq
