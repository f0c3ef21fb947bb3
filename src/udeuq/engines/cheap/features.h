// The networks' features at the reference inputs, with their Jacobian, from which the shear is tuned.
#pragma once
#include "cheap/leapfrog.h"

namespace udeuq {

// `kernel.py` fills this in.
struct FeatureRequest {
  double *features, *jacobians;  // (point, feature) and (point, feature, dim)
  int64_t points;
  const double *position, *reference_inputs;
  const int64_t* pivots;
};

template <class M>
void find_features(const FeatureRequest& request) {
  using Features = typename M::Features;
  constexpr int DIM = M::DIM, K = 4, OUT = Features::OUT, FEATURES = M::REFERENCE_INPUTS * OUT;
  Storage<V> storage;
  V *at = storage.zeros(2 * DIM), *slope = at + DIM;
  V x[Features::IN][K], memo[Features::MEMO][K], value[OUT][K];
  for (int64_t first = 0; first < request.points; first += LANES) {
    const int used = request.points - first < LANES ? request.points - first : LANES;
    load_lanes(at, request.position + first * DIM, DIM, used);
    for (int i = 0; i < OUT; ++i) at[request.pivots[i]] = V{};
    const double* input = request.reference_inputs;
    for (int feature = 0; feature < FEATURES; ++feature) {
      if (feature % (K * OUT) == 0) {
        EACH for (int i = 0; i < Features::IN; ++i) x[i][k] = all(*input++);
        Features::template run<K>(at, nullptr, x, memo, value);
      }
      const int output = feature % OUT, point = feature / OUT % K;
      V bar[OUT][K] = {};
      bar[output][point] = all(1);
      zero_bytes(slope, DIM * sizeof(V));
      Features::template vjp<K>(at, nullptr, x, memo, bar, nullptr, slope, nullptr);
      for (int i = 0; i < OUT; ++i) slope[request.pivots[i]] = V{};
      const int64_t place = first * FEATURES + feature;
      store_lanes(request.features + place, &value[output][point], 1, used, FEATURES);
      store_lanes(request.jacobians + place * DIM, slope, DIM, used, FEATURES * DIM);
    }
  }
}

}  // namespace udeuq
