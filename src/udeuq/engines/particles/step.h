// One step of some blocks of particles. The model M gives its expressions, and for each flow its
// SOURCE, TARGET and TOTAL among the states, or -1. A particle whose rates are invalid becomes NaN.
#pragma once
#include "particles/random.h"

namespace udeuq {

// A step with no more expected jumps than this is simulated jump by jump.
constexpr double FEW_JUMPS = 16;

template <class M>
struct Step {
  static constexpr int STATES = M::STATES, FLOWS = M::FLOWS;
  const V* p;        // the networks' weights and the functions' tables
  const double* c;   // the expressions that read no state, at this step
  double length;

  // `normal(i, k)` gives the number of noise i in block k.
  template <int K, class Normal>
  INLINE void operator()(V (*y)[STATES], Random* random, Normal normal) const {
    if constexpr (M::STATED_STEPS && FLOWS > 0) {
      V rates[K][2 * FLOWS + 1], before[K][STATES];
      SIDE_BY_SIDE {
        EVERY(i, STATES) before[k][i] = y[k][i];
        M::rates(p, c, y[k], rates[k]);
      }
      EVERY(f, FLOWS) if (M::NOISY[f]) {
        V factors[K];
        environment<K>(f, rates, random, factors);
        SIDE_BY_SIDE rates[k][f] *= factors[k];
      }
      diffuse<K>(y, normal);
      SIDE_BY_SIDE multinomial(before[k], rates[k], y[k], random[k]);
    } else {
      // Strang's splitting, which is of second order where the noise's own step is exact.
      half_drift<K>(y);
      diffuse<K>(y, normal);
      if constexpr (FLOWS > 0) SIDE_BY_SIDE jump(y[k], random[k]);
      half_drift<K>(y);
    }
  }

  template <int K, class Normal>
  INLINE void diffuse(V (*y)[STATES], Normal normal) const {
    SIDE_BY_SIDE {
      V z[M::NORMALS + 1];
      EVERY(i, M::NORMALS) z[i] = normal(i, k);
      M::diffuse(p, c, z, y[k]);
    }
  }

  // The explicit midpoint rule.
  template <int K>
  INLINE void half_drift(V (*y)[STATES]) const {
    if constexpr (M::DRIFTS) {
      V slope[STATES], middle[K][STATES];
      SIDE_BY_SIDE {
        M::drift(p, c, y[k], slope);
        EVERY(i, STATES) middle[k][i] = y[k][i] + (0.25 * length) * slope[i];
      }
      SIDE_BY_SIDE {
        M::drift(p, c, middle[k], slope);
        EVERY(i, STATES) y[k][i] += (0.5 * length) * slope[i];
      }
    }
  }

  // The factor on a flow's rate: gamma white noise with mean 1, averaged over the step.
  template <int K>
  NOINLINE void environment(int f, const V (*rates)[2 * FLOWS + 1], Random* random, V* out) const {
    V shape[K];
    SIDE_BY_SIDE shape[k] = length / (rates[k][FLOWS + f] * rates[k][FLOWS + f]);
    const Gamma<K> gamma(random, shape);
    SIDE_BY_SIDE out[k] = select(shape[k] > MOST_COUNT, all(1), gamma.value[k]);
  }

  static INLINE void move(int f, V count, V* y) {
    if (M::SOURCE[f] >= 0) y[M::SOURCE[f]] -= count;
    if (M::TARGET[f] >= 0) y[M::TARGET[f]] += count;
    if (M::TOTAL[f] >= 0) y[M::TOTAL[f]] += count;
  }

  static INLINE void fail(Mask failed, V* y) {
    if (any(failed)) EVERY(i, STATES) y[i] = select(failed, all(NOT_A_NUMBER), y[i]);
  }

  // Those who leave a state are multinomial, and a flow from nowhere is Poisson.
  INLINE void multinomial(const V* before, const V* rates, V* y, Random& random) const {
    Mask failed = {};
    V leaving[STATES], sums[STATES] = {}, later[FLOWS];  // the rate of a source's later exits
    EVERY(back, FLOWS) if (const int f = FLOWS - 1 - back; M::SOURCE[f] >= 0)
      later[f] = sums[M::SOURCE[f]], sums[M::SOURCE[f]] += rates[f];
    EVERY(f, FLOWS) {
      const int source = M::SOURCE[f];
      if (source < 0) {
        const V count = poisson(random, rates[f] * length);
        failed |= count != count;
        move(f, count, y);
        continue;
      }
      const V n = before[source];
      failed |= (n != 0) & ~((rates[f] >= 0) & (n > 0));
      if (M::FIRST_EXIT[f]) leaving[source] = binomial(random, n, sums[source] * length);
      V count = leaving[source];
      if (!M::LAST_EXIT[f]) leaving[source] -= count = split(random, count, rates[f], later[f]);
      move(f, count, y);
    }
    fail(failed, y);
  }

  // Each flow's rate, with nothing leaving an empty state. Returns their sum, or NaN.
  INLINE V noisy_rates(const V* y, const V* factors, V* rates) const {
    M::rates(p, c, y, rates);
    V total = {};
    EVERY(f, FLOWS) {
      rates[f] *= factors[f];
      if (M::SOURCE[f] >= 0) rates[f] = select(y[M::SOURCE[f]] == 0, V{}, rates[f]);
      total += select(rates[f] >= 0, rates[f], all(NOT_A_NUMBER));
    }
    return total;
  }

  // Gillespie's (1977) direct method, or a leap for particles that expect many jumps.
  INLINE void jump(V* y, Random& random) const {
    V rates[2 * FLOWS + 1], factors[FLOWS], left = all(length);
    M::rates(p, c, y, rates);
    EVERY(f, FLOWS) factors[f] = all(1);
    EVERY(f, FLOWS) if (M::NOISY[f]) environment<1>(f, &rates, &random, &factors[f]);
    Random jumps = random.fork(), leaps = random.fork();
    Mask open = left > 0;
    do {
      const V total = noisy_rates(y, factors, rates);
      const Mask many = open & (total * left > FEW_JUMPS);
      fail(open & (total != total), y);
      if (any(many)) leap(many, left, factors, rates, y, leaps);
      const auto [u, v] = jumps.uniforms();
      left += positive_log(u) / total;
      open &= ~many & (left > 0);
      V choice = v * total;
      EVERY(f, FLOWS) {
        move(f, truth(open & (choice > 0) & (choice <= rates[f])), y);
        choice -= rates[f];
      }
    } while (any(open));
  }

  // Poisson numbers of jumps, at the rates that are expected halfway (Gillespie 2001).
  inline void leap(Mask lanes, V span, const V* factors, const V* first, V* y, Random random) const {
    V middle[STATES], rates[2 * FLOWS];
    EVERY(i, STATES) middle[i] = y[i];
    EVERY(f, FLOWS) move(f, 0.5 * span * first[f], middle);
    EVERY(f, FLOWS) if (M::SOURCE[f] >= 0) middle[M::SOURCE[f]] = upper(V{}, middle[M::SOURCE[f]]);
    noisy_rates(middle, factors, rates);
    EVERY(f, FLOWS) {
      V count = poisson(random, select(lanes, span * rates[f], V{}));
      if (M::SOURCE[f] >= 0) count = lower(y[M::SOURCE[f]], count);
      move(f, select(lanes, count, V{}), y);
    }
  }
};

}  // namespace udeuq
