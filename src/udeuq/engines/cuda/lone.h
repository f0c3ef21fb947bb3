// Takes the place of `native/lone.h`. A thread has no other lanes for a lone fit to use, so the
// model's code for that only has to compile.
#pragma once
#include "simd.h"

namespace udeuq {

DEVICE constexpr int packs(int units) { return units; }

template <auto...>
struct Lone {
  static constexpr int SIZE = 0, MEMO = 0;
#define UNUSED(name)  \
  template <class... T> \
  static INLINE void name(T...) {}
  UNUSED(pack) UNUSED(unpack) UNUSED(finish) UNUSED(dense) UNUSED(apply) UNUSED(slopes)
  UNUSED(vjp) UNUSED(inputs_vjp) UNUSED(weights_vjp)
};

}  // namespace udeuq
