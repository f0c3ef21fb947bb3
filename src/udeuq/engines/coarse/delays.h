// A delay's weights, by the quadrature of `model/reporting/delay.py`.
#pragma once
#include "floats.h"

namespace udeuq {

struct Abscissa {
  float feature[2], log_width, share[4];
  int first;
};

// `y` gets the weights, and after them each point's mass.
template <int LAGS, int POINTS>
void weigh(const Abscissa (&rule)[POINTS], V a, V b, V* __restrict y) {
  V *mass = y + LAGS, top = all(-INF), total{};
  for (int i = 0; i < POINTS; ++i) {
    mass[i] = a * rule[i].feature[0] + b * rule[i].feature[1] + rule[i].log_width;
    top = upper(mass[i], top);
  }
  // Masses that cannot matter are made zero, since products with denormal results are slow.
  for (int i = 0; i < POINTS; ++i)
    total += mass[i] = select(mass[i] < top - 30, V{}, op_exp(upper(all(-30), mass[i] - top)));
  for (int j = 0; j < LAGS; ++j) y[j] = V{};
  const V scale = 1 / total;
  for (int i = 0; i < POINTS; ++i) {
    const V own = mass[i] *= scale;
    UNROLL for (int j = 0; j < 4; ++j) y[rule[i].first + j] += own * rule[i].share[j];
  }
}

template <int LAGS, int POINTS>
void weigh_vjp(const Abscissa (&rule)[POINTS], const V* y, const V* y_bar, V* __restrict x_bar) {
  // Each slope is a covariance. Both of its sides are centred, or rounding would swamp it.
  const V* mass = y + LAGS;
  V mean{}, centre[2] = {}, slope[2] = {};
  for (int j = 0; j < LAGS; ++j) mean += y[j] * y_bar[j];
  for (int i = 0; i < POINTS; ++i)
    UNROLL for (int f = 0; f < 2; ++f) centre[f] += mass[i] * rule[i].feature[f];
  for (int i = 0; i < POINTS; ++i) {
    V bar = -mean;
    UNROLL for (int j = 0; j < 4; ++j) bar += y_bar[rule[i].first + j] * rule[i].share[j];
    UNROLL for (int f = 0; f < 2; ++f) slope[f] += mass[i] * bar * (rule[i].feature[f] - centre[f]);
  }
  x_bar[0] = slope[0], x_bar[1] = slope[1];
}

}  // namespace udeuq
