// A delay's weights, by the quadrature of `model/reporting/delay.py`.
#pragma once
#include "compiler/maths.h"

namespace udeuq {

struct Abscissa {
  float feature[2], log_width, share[4];
  int first;
};

// Fills `y` with the weights, and after them each point's mass. If the log density is EXTREME,
// that is z - exp(z) and not z, its slope in z at each point follows those.
template <int LAGS, bool EXTREME, int POINTS>
DEVICE void weigh(const Abscissa (&rule)[POINTS], V a, V b, V* __restrict y) {
  V *mass = y + LAGS, top = all(-INF), total{};
  for (int i = 0; i < POINTS; ++i) {
    V z = a * rule[i].feature[0] + b * rule[i].feature[1];
    if constexpr (EXTREME) {
      z = lower(z, all(20));
      const V hazard = op_exp(upper(z, all(-30)));
      z -= hazard, mass[POINTS + i] = 1 - hazard;
    }
    mass[i] = z + rule[i].log_width;
    top = upper(mass[i], top);
  }
  // Masses that cannot matter are made zero, since products with denormal results are slow.
  for (int i = 0; i < POINTS; ++i)
    total += mass[i] = select(mass[i] < top - 30, V{}, op_exp(upper(all(-30), mass[i] - top)));
  for (int j = 0; j < LAGS; ++j) y[j] = V{};
  const V scale = 1 / total;
  for (int i = 0; i < POINTS; ++i) {
    mass[i] *= scale;
    UNROLL for (int j = 0; j < 4; ++j) y[rule[i].first + j] += mass[i] * rule[i].share[j];
  }
}

template <int LAGS, bool EXTREME, int POINTS>
DEVICE void weigh_vjp(const Abscissa (&rule)[POINTS], const V* y, const V* y_bar,
                      V* __restrict x_bar) {
  // Each slope is a covariance. Both of its sides are centred, or rounding would swamp it.
  const V* mass = y + LAGS;
  const auto feature = [&](int i, int f) -> V {
    if constexpr (EXTREME) return mass[POINTS + i] * rule[i].feature[f];
    else return all(rule[i].feature[f]);
  };
  V mean{}, centre[2] = {}, slope[2] = {};
  for (int j = 0; j < LAGS; ++j) mean += y[j] * y_bar[j];
  for (int i = 0; i < POINTS; ++i)
    UNROLL for (int f = 0; f < 2; ++f) centre[f] += mass[i] * feature(i, f);
  for (int i = 0; i < POINTS; ++i) {
    V bar = -mean;
    UNROLL for (int j = 0; j < 4; ++j) bar += y_bar[rule[i].first + j] * rule[i].share[j];
    UNROLL for (int f = 0; f < 2; ++f) slope[f] += mass[i] * bar * (feature(i, f) - centre[f]);
  }
  x_bar[0] = slope[0], x_bar[1] = slope[1];
}

// The lags before a curve's start, where it is an exponential, as in `model/reporting/weighing.py`.
struct History {
  static constexpr float NEAR = 1, FAR = 3, MOST_RISE = 1000;
  V by_near, by_far, ratio, factor, start, near, far;
  V total{}, moment{};  // the weighted sum of the factors, and its derivative in the rate
  float early;          // by how many steps the next lag precedes the start

  DEVICE History(V start, V near, V far, float early)
      : start(start), near(near), far(far), early(early) {
    const V first = rate_back(start, near) / NEAR, lasting = rate_back(start, far) / FAR;
    const V rate = lower(first, upper(lasting, V{}));
    by_near = truth((rate == first) & (start / near > 0)) / NEAR;
    by_far = truth((rate != first) & (lasting > 0)) / FAR;
    ratio = op_exp(rate), factor = op_exp(rate * early);
  }

  DEVICE static V rate_back(V start, V later) {
    return select((start / later > 0) & (later != 0), op_log(start / later), V{});
  }

  // Takes the next lag's weight, and returns its value as a multiple of the start's.
  DEVICE V add(V weight) {
    const V capped = lower(factor, all(MOST_RISE));
    total += weight * capped, moment += select(factor < MOST_RISE, weight * capped * early, V{});
    factor = select(capped > 1e-12f, capped * ratio, V{}), early += 1;
    return capped;
  }

  // Returns the slope of `start * total` in the start, the near value or the far one.
  DEVICE V slope(int k) const {
    if (k == 0) return total + moment * (by_near + by_far);
    const V by = k == 1 ? by_near : by_far, later = k == 1 ? near : far;
    return select((by != 0) & (later != 0), -moment * by * start / later, V{});
  }
};

}  // namespace udeuq
