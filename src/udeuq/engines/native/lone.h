// Layers of a network of the state, for a lone fit. Its units go across the lanes.
//
// A network's inputs and outputs have a vector each, of which the first lane counts. Hidden units
// are packed, and padded with units that have no weights.
#pragma once
#include "simd.h"

namespace udeuq {

constexpr int packs(int units) { return (units + LANES - 1) / LANES; }

// FIRST and LAST say whether the layer's inputs and outputs are the network's.
template <int IN, int OUT, bool FIRST, bool LAST>
struct Lone {
  // The packed weights are the matrix by columns, the biases, and the matrix again by rows.
  static constexpr int ROWS = (IN + 1) * packs(OUT), SIZE = ROWS + OUT * packs(IN);

  static void pack(const V* w, V* packed) {
    for (int i = 0; i < SIZE; ++i) packed[i] = V{};
    for (int o = 0; o < OUT; ++o) {
      for (int i = 0; i < IN; ++i)
        packed[i * packs(OUT) + o / LANES][o % LANES] =
            packed[ROWS + o * packs(IN) + i / LANES][i % LANES] = w[o * IN + i][0];
      packed[IN * packs(OUT) + o / LANES][o % LANES] = w[OUT * IN + o][0];
    }
  }

  static void unpack(const V* packed_bar, V* w_bar) {
    for (int o = 0; o < OUT; ++o)
      for (int i = 0; i <= IN; ++i)
        w_bar[i < IN ? o * IN + i : OUT * IN + o][0] +=
            packed_bar[i * packs(OUT) + o / LANES][o % LANES];
  }

  static INLINE void dense(const V* packed, const V (*x)[1], V (*y)[1]) {
    product<IN, OUT, FIRST, LAST, true>(packed, x, y);
  }

  static INLINE void inputs_vjp(const V* packed, const V (*y_bar)[1], V (*x_bar)[1]) {
    product<OUT, IN, LAST, FIRST, false>(packed + ROWS, y_bar, x_bar);
  }

  static INLINE void weights_vjp(const V (*__restrict x)[1], const V (*__restrict y_bar)[1],
                                 V* __restrict packed_bar) {
    V seed[packs(OUT)] = {};
    UNROLL for (int o = 0; o < (LAST ? OUT : packs(OUT)); ++o) {
      if (LAST) seed[o / LANES][o % LANES] = y_bar[o][0][0];
      else seed[o] = y_bar[o][0];
    }
    UNROLL for (int i = 0; i <= IN; ++i) {
      const V input = i < IN ? unit<FIRST>(x, i) : all(1);
      UNROLL for (int o = 0; o < packs(OUT); ++o) packed_bar[i * packs(OUT) + o] += seed[o] * input;
    }
  }

 private:
  template <bool APART>
  static INLINE V unit(const V (*x)[1], int i) {
    return all(reinterpret_cast<const double*>(x)[APART ? i * LANES : i]);
  }

  template <int FROM, int TO, bool FROM_APART, bool TO_APART, bool BIAS>
  static INLINE void product(const V* __restrict w, const V (*__restrict x)[1],
                             V (*__restrict y)[1]) {
    V sum[packs(TO)];
    UNROLL for (int o = 0; o < packs(TO); ++o) sum[o] = BIAS ? w[FROM * packs(TO) + o] : V{};
    UNROLL for (int i = 0; i < FROM; ++i)
      UNROLL for (int o = 0; o < packs(TO); ++o)
        sum[o] += w[i * packs(TO) + o] * unit<FROM_APART>(x, i);
    UNROLL for (int o = 0; o < (TO_APART ? TO : packs(TO)); ++o)
      y[o][0] = TO_APART ? all(sum[o / LANES][o % LANES]) : sum[o];
  }
};

}  // namespace udeuq
