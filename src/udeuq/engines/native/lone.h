// A network of the state, for a fit that is solved alone. Its units go across the lanes, and its
// weights take a number each and not a vector, so that they stay in the nearest cache.
//
// The network's inputs and outputs have a vector each, of which the first lane counts. Values are
// always float64. Derivatives may be *rough*, which is to say float32, at each point where the
// numbers lie well within that type's range. To that end cotangents are scaled by a power of two.
#pragma once
#include "lone_layers.h"

namespace udeuq {

// Its bytes must be zero at first. Without ROUGH it has no code for float32.
template <Activation A, bool ROUGH, int... WIDTHS>
class Lone {
  using All = Layers<A, true, WIDTHS...>;
  static constexpr int IN = All::INPUTS, OUT = All::OUTPUTS;
  // Inputs and scaled cotangents must be zero or between these.
  static constexpr double FAINT = 0x1p-30, LOUD = 0x1p30;
  // The totals hold so many batches of points at most, and then join the gradient in float64.
  static constexpr int BATCHES = 16;

  template <class T>
  struct Pass {
    typename All::template Reverse<T> layers;
    typename All::template Points<T> points;
    typename All::template Totals<T> totals;
    int count, batches;  // of the points that wait, and of their batches in the totals
  };

  typename All::Forward forward;
  Pass<double> exact;
  Pass<float> rough;
  const double* weights;
  double* gradient;
  double scale, unscale;  // of rough cotangents
  bool is_rough, has_exact;

  template <class T>
  INLINE double unscaled(T x) const { return sizeof(T) == sizeof(float) ? x * unscale : x; }

  static INLINE bool within(double x, double low, double high) {
    return (__builtin_fabs(x) < high) & ((__builtin_fabs(x) > low) | (x == 0));
  }

  // Adds the points that wait to the totals, and those to the gradient if they are long or `wholly`.
  template <class T>
  APART void flush(Pass<T>& pass, bool wholly) {
    if (pass.count) pass.points.add_to(pass.totals, pass.count), ++pass.batches;
    pass.count = 0;
    if (pass.batches < (wholly ? 1 : BATCHES)) return;
    pass.totals.add_to(gradient, unscaled(T(1)));
    __builtin_memset(&pass.totals, 0, sizeof(pass.totals));
    pass.batches = 0;
  }

  template <class T>
  INLINE void reverse(Pass<T>& pass, const V (*x)[1], const V* memo, const T* seeds,
                      V (*x_bar)[1]) {
    Units<T, IN> found;
    pass.layers.template apply<true>(seeds, memo, found, &pass.points, pass.count);
    UPTO(i, IN) {
      x_bar[i][0] = all(unscaled(found[i]));
      pass.points.x[pass.count][i] = x[i][0][0];
    }
    if (++pass.count == WAITING<T>) flush(pass, false);
  }

  template <class T>
  APART void slopes_in(const Pass<T>& pass, const V* memo, V (*slopes)[1]) const {
    for (int output = 0; output < OUT; ++output) {
      T seeds[OUT];
      Units<T, IN> found;
      UPTO(o, OUT) seeds[o] = o == output;
      pass.layers.template apply<false>(seeds, memo, found, nullptr, 0);
      UPTO(i, IN) slopes[output * IN + i][0] = all(found[i]);
    }
  }

  APART void pack_exact() { exact.layers.pack(weights), has_exact = true; }

  APART void exact_vjp(const V (*x)[1], const V* memo, const V (*y_bar)[1], V (*x_bar)[1]) {
    if (!has_exact) pack_exact();
    double seeds[OUT];
    UPTO(o, OUT) seeds[o] = y_bar[o][0][0];
    reverse(exact, x, memo, seeds, x_bar);
  }

  // Takes this cotangent to about 2^20.
  APART void rescale(double largest) {
    flush(rough, true);
    unscale = ((V)((Bits)all(largest * 0x1p-20) >> 52 << 52))[0];
    scale = 1 / unscale;
  }

  APART void rough_vjp(const V (*x)[1], const V* memo, const V (*y_bar)[1], V (*x_bar)[1]) {
    double largest = 0;
    UPTO(o, OUT) {
      const double size = __builtin_fabs(y_bar[o][0][0]);
      largest = size > largest ? size : largest;
    }
    if (largest > 0 && !(largest * scale > 1 && largest * scale < LOUD)) {
      if (!within(largest, 1e-290, 1e290)) return exact_vjp(x, memo, y_bar, x_bar);
      rescale(largest);
    }
    bool safe = true;
    float seeds[OUT];
    UPTO(i, IN) safe &= within(x[i][0][0], FAINT, LOUD);
    UPTO(o, OUT) {
      const double seed = y_bar[o][0][0] * scale;
      seeds[o] = seed, safe &= within(seed, FAINT, LOUD);
    }
    if (safe) reverse(rough, x, memo, seeds, x_bar);
    else exact_vjp(x, memo, y_bar, x_bar);
  }

 public:
  static constexpr int MEMO = All::MEMO;  // vectors that hold the hidden units

  // Begins a solve, or a reverse sweep that adds to `w_bar`. The weights must outlast it.
  APART void pack(const double* w, double* w_bar, bool evaluates, bool may_be_rough) {
    weights = w, gradient = w_bar, scale = unscale = 0, has_exact = is_rough = false;
    if (evaluates) forward.pack(w);
    if constexpr (ROUGH) {
      if (!may_be_rough) return;
      Gains gains;
      All::measure(w, gains);
      is_rough = gains.most < 0x1p50 && gains.least > FAINT && gains.smallest_weight > NEGLIGIBLE;
      if (is_rough) rough.layers.pack(w);
    }
  }

  // Ends a reverse sweep.
  INLINE void finish() {
    flush(exact, true);
    if constexpr (ROUGH) flush(rough, true);
  }

  APART void apply(const V (*x)[1], V* memo, V (*y)[1]) const {
    Units<double, IN> inputs;
    UPTO(i, IN) inputs[i] = x[i][0][0];
    forward.apply(inputs, memo, y);
  }

  INLINE void vjp(const V (*x)[1], const V* memo, const V (*y_bar)[1], V (*x_bar)[1]) {
    if constexpr (ROUGH)
      if (is_rough) return rough_vjp(x, memo, y_bar, x_bar);
    exact_vjp(x, memo, y_bar, x_bar);
  }

  // The derivatives of each output in turn by the inputs.
  INLINE void slopes(const V* memo, V (*found)[1]) {
    if constexpr (ROUGH)
      if (is_rough) return slopes_in(rough, memo, found);
    if (!has_exact) pack_exact();
    slopes_in(exact, memo, found);
  }
};

}  // namespace udeuq
