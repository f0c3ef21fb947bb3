// The operations that are the same in both precisions. The includer has defined V.
#pragma once

namespace udeuq {

// A template, so that it is preferred to CUDA's own `all`.
template <class T>
INLINE V all(T x) { return V::Value(x); }
INLINE V select(Mask test, V yes, V no) { return test.x ? yes.x : no.x; }
INLINE V truth(Mask test) { return select(test, 1, 0); }
INLINE bool any(Mask test) { return test.x; }
// These two return their second argument if either is NaN.
INLINE V lower(V a, V b) { return select(a < b, a, b); }
INLINE V upper(V a, V b) { return select(a > b, a, b); }

#define FROM_LIBRARY(name) \
  INLINE V op_##name(V a) { return std::name(a.x); }
FROM_LIBRARY(log) FROM_LIBRARY(log10) FROM_LIBRARY(log1p) FROM_LIBRARY(sin) FROM_LIBRARY(cos)
FROM_LIBRARY(tan) FROM_LIBRARY(floor) FROM_LIBRARY(sqrt) FROM_LIBRARY(abs)
FROM_LIBRARY(lgamma)

INLINE V op_exp(V);
INLINE V op_pow(V a, V power) { return std::pow(a.x, power.x); }
INLINE V op_softplus(V x) { return upper(V{}, x) + op_log1p(op_exp(-op_abs(x))); }
INLINE V op_min(V a, V b) { return select((b < a) | (b != b), b, a); }
INLINE V op_max(V a, V b) { return select((a < b) | (b != b), b, a); }
INLINE V op_snap(V x) { return select((x < 0) & (x > all(-1e-6)), V{}, x); }
INLINE V op_scale(V cotangent, V partial) {
  return select(cotangent == 0, V{}, cotangent * partial);
}

}  // namespace udeuq
