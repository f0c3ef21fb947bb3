// The functions of `network.h`, as blocked matrix products for a processor's float64 vectors. Each
// sum is taken in the same order whatever the blocks.
#pragma once
#include "blocks.h"

#define EACH UNROLL for (int k = 0; k < K; ++k)
#ifndef NEW
#define NEW 0
#endif

namespace udeuq {

// How many units are summed side by side, each at K points.
template <int K>
constexpr int SIDE = K == 1 ? SUMS : K < 4 ? 4 : 2;

// y[o] is the sum of w[o * DOWN + i * ACROSS] * x[i], after the bias if there is one.
template <int FROM, int TO, int DOWN, int ACROSS, bool BIAS, int K>
INLINE void product(const V* __restrict w, const V (*__restrict x)[K], V (*__restrict y)[K]) {
  in_blocks<TO, SIDE<K>>(BLOCK(first, count) {
    constexpr int UNITS = count.VALUE;
    const V(*own)[K] = TO > SIDE<K> ? afresh(x) : x;
    V sum[UNITS][K];
    UNROLL for (int o = 0; o < UNITS; ++o) EACH sum[o][k] = BIAS ? w[FROM * TO + first + o] : w[(first + o) * DOWN] * own[0][k];
    UNROLL for (int i = !BIAS; i < FROM; ++i) EACH {
      const V input = K > 1 && UNITS > 1 ? held(own[i][k]) : own[i][k];
      UNROLL for (int o = 0; o < UNITS; ++o) sum[o][k] += w[(first + o) * DOWN + i * ACROSS] * input;
    }
    UNROLL for (int o = 0; o < UNITS; ++o) EACH y[first + o][k] = sum[o][k];
  });
}

// Adds y_bar[o] * x[i] at each of K points to the gradient of each weight. A unit's points lie
// X_STEP and Y_STEP apart, and the units of one point APART.
template <int IN, int OUT, int K, int UNIT, int X_STEP, int Y_STEP>
INLINE void outer_product(const V* x, const V* y_bar, V* __restrict w_bar) {
  in_blocks<OUT, 2>(BLOCK(first, count) {
    constexpr int UNITS = count.VALUE;
    in_blocks<IN, even_block(IN, 6)>(BLOCK(from, width) {
      const V *inputs = afresh(x) + from * UNIT, *seeds = afresh(y_bar) + first * UNIT;
      V* const block = w_bar + first * IN + from;
      V sum[UNITS][width.VALUE];
      UNROLL for (int o = 0; o < UNITS; ++o) UNROLL for (int i = 0; i < width.VALUE; ++i) sum[o][i] = block[o * IN + i];
      EACH UNROLL for (int i = 0; i < width.VALUE; ++i) {
        const V input = UNITS > 1 ? held(inputs[i * UNIT + k * X_STEP]) : inputs[i * UNIT + k * X_STEP];
        UNROLL for (int o = 0; o < UNITS; ++o) sum[o][i] += seeds[o * UNIT + k * Y_STEP] * input;
      }
      UNROLL for (int o = 0; o < UNITS; ++o) UNROLL for (int i = 0; i < width.VALUE; ++i) block[o * IN + i] = sum[o][i];
    });
    UNROLL for (int o = first; o < first + UNITS; ++o) {
      V sum = w_bar[OUT * IN + o];
      EACH sum += y_bar[o * UNIT + k * Y_STEP];
      w_bar[OUT * IN + o] = sum;
    }
  });
}

template <int IN, int OUT, int K>
INLINE void dense(const V* w, const V (*x)[K], V (*y)[K]) {
  product<IN, OUT, IN, 1, true>(w, x, y);
}

template <int IN, int OUT, int K>
INLINE void dense_inputs_vjp(const V* w, const V (*y_bar)[K], V (*x_bar)[K]) {
  product<OUT, IN, 1, IN, false>(w, y_bar, x_bar);
}

template <int IN, int OUT, int K>
INLINE void dense_weights_vjp(const V (*x)[K], const V (*y_bar)[K], V* w_bar) {
  outer_product<IN, OUT, K, K, 1, 1>(x[0], y_bar[0], w_bar);
}

// The stages of a step, whose shares of the weights' gradient are added together, last stage first.
template <int STAGES, int MEMO, int KEPT>
struct Stages {
  const V (*memo)[MEMO][1];
  const V (*kept)[KEPT];  // the cotangents of each layer's outputs

  template <int IN, int OUT>
  INLINE void add(int inputs, int outputs, V* w_bar) const {
    outer_product<IN, OUT, STAGES, 1, -MEMO, -KEPT>(memo[STAGES - 1][inputs], kept[STAGES - 1] + outputs, w_bar);
  }
};

enum Activation { TANH, RELU, RBF, SOFTPLUS };

// `op_tanh` of several vectors, a stage at a time: one alone is a long chain of waiting.
template <int K>
INLINE void tanh_together(V* x) {
  V shifted[K], r[K], square[K], even[K], odd[K];
  const V rounder = all(0x1.8p52 + 1023);
#if NEW==0
  EACH r[k] = lower(all(40), upper(all(-40), x[k] + x[k]));
  EACH shifted[k] = r[k] * 1.4426950408889634 + rounder;
  EACH r[k] -= (shifted[k] - rounder) * 0.6931471805599453;
  EACH square[k] = r[k] * r[k];
  EACH even[k] = (square[k] * 30 + 3360) * square[k] + 30240, odd[k] = ((square[k] + 420) * square[k] + 15120) * r[k];
  EACH {
    const V scale = (V)((Bits)shifted[k] << 52), less = scale - 1, more = scale + 1;
    x[k] = (less * even[k] + more * odd[k]) / (more * even[k] + less * odd[k]);
  }
#else
  EACH r[k] = lower(all(20), upper(all(-20), x[k]));
  EACH shifted[k] = r[k] * 2.8853900817779268 + rounder;
  EACH r[k] -= (shifted[k] - rounder) * 0.34657359027997264;
  EACH square[k] = r[k] * r[k];
  EACH even[k] = (square[k] * 7.5 + 210) * square[k] + 472.5, odd[k] = ((square[k] + 105) * square[k] + 945) * r[k];
  EACH even[k] += 0.5 * odd[k];
  EACH {
    const V scale = (V)((Bits)shifted[k] << 52);
    x[k] = ((scale - 1) * even[k] + odd[k]) / ((scale + 1) * even[k] - odd[k]);
  }
#endif
}

// In place. Where the slope does not follow from the value, it goes in the next N rows.
template <Activation A, int N, int K>
INLINE void activate(V (*x)[K]) {
  if constexpr (A == TANH) {
    in_blocks<N * K, even_block(N * K, N * K > SUMS ? 5 : SUMS)>(BLOCK(first, count) { tanh_together<count.VALUE>(x[0] + first); });
  } else {
    for (int i = 0; i < N; ++i) EACH {
      const V z = x[i][k];
      if constexpr (A == RELU) x[i][k] = upper(V{}, z);
      if constexpr (A == RBF) x[i][k] = op_exp(-z * z), x[N + i][k] = -2 * z * x[i][k];
      if constexpr (A == SOFTPLUS) x[i][k] = op_softplus(z), x[N + i][k] = op_sigmoid(z);
    }
  }
}

// Of the activated unit at x, in a layer of so many vectors.
template <Activation A>
INLINE V slope_of(const V* x, int layer) {
  if constexpr (A == TANH) return 1 - *x * *x;
  else if constexpr (A == RELU) return truth(*x > 0);
  else return x[layer];
}

template <Activation A, int N, int K>
INLINE void activate_vjp(const V (*__restrict x)[K], V (*__restrict x_bar)[K]) {
  const auto unit = [&](int i) __attribute__((always_inline)) {
    EACH {
      if constexpr (A == RELU) x_bar[i][k] = select(x[i][k] > 0, x_bar[i][k], V{});
      else x_bar[i][k] *= slope_of<A>(&x[i][k], N * K);
    }
  };
  if constexpr (K == 1) UNROLL for (int i = 0; i < N; ++i) unit(i);
  else for (int i = 0; i < N; ++i) unit(i);
}

}  // namespace udeuq
