// Takes the place of `native/lone.h`. A thread is never a lone fit, but the model names these.
#pragma once
#include "network.h"

namespace udeuq {

template <Activation, bool, int...>
struct Lone {
  static constexpr int MEMO = 0;
  INLINE void pack(const double*, double*, bool, bool) {}
  INLINE void finish() {}
  INLINE void apply(const V (*)[1], V*, V (*)[1]) {}
  INLINE void vjp(const V (*)[1], const V*, const V (*)[1], V (*)[1]) {}
  INLINE void slopes(const V*, V (*)[1]) {}
};

}  // namespace udeuq
