// Whole Hamiltonian trajectories. The force is in float32, but positions and momenta are in
// float64, so that the map is reversible and preserves volume whatever the force's errors.
#pragma once
#define FLOAT32
#include "cheap/gradient.h"

namespace udeuq {

INLINE V narrow(const Doubles& x) { return CONVERT(x, V); }
#define WIDEN(x) CONVERT(x, Doubles)

// Puts a row of `size` numbers into each of the `used` lanes, and NaN into the others.
template <class To, class From>
DEVICE NOINLINE void load_lanes(To* to, const From* from, int64_t size, int used) {
  EACH_LANE for (int64_t i = 0; i < size; ++i)
    to[i][lane] = lane < used ? from[lane * size + i] : NOT_A_NUMBER;
}

// Writes each of the `used` lanes as a row. The rows are `stride` apart.
template <class From>
DEVICE NOINLINE void store_lanes(double* to, const From* from, int64_t size, int used,
                                 int64_t stride) {
  for (int lane = 0; lane < used; ++lane)
    for (int64_t i = 0; i < size; ++i) to[lane * stride + i] = from[i][lane];
}

// `kernel.py` fills this in. `inference/geometry.py` explains the arrays of the geometry.
struct Trajectories {
  double *position, *momentum, *taken, *arguments;
  int64_t steps, shifted, chains, values, dense, matrices;  // one matrix for all, or one each
  const float* matrix;
  const double *limit, *step, *beta, *shift, *scales, *shear, *reference_inputs;
  const int64_t *block, *pivots;
};

template <class M, class Slope = Gradient<M>>
class Leapfrog {
  using Features = typename M::Features;
  static constexpr int DIM = M::DIM, K = 4, BATCHES = M::REFERENCE_INPUTS / K;
  static constexpr int PIVOTS = BATCHES ? Features::OUT : 0, FEATURES = M::REFERENCE_INPUTS * PIVOTS;
  struct Batch {
    V x[Features::IN][K], memo[Features::MEMO][K], value[Features::OUT][K];
  };
  const Plan* plan;
  const Trajectories& paths;
  const int dense = paths.dense;
  Slope gradient;
  Storage<Doubles> doubles;
  Storage<V> floats;
  Storage<Batch> batch_storage;
  Batch* batches = batch_storage.reserve(BATCHES + 1);
  Doubles *z = doubles.zeros(3 * DIM + 1), *momentum = z + DIM, *scales = momentum + DIM;
  Doubles* step = scales + DIM;
  const int entries = paths.matrices > 1 ? dense * dense : 0;
  V* matrices = floats.zeros(entries + dense + 3 * DIM + (1 + FEATURES) * PIVOTS + paths.values + 1);
  V *column = matrices + entries, *at = column + dense, *slope = at + DIM;
  V *force = slope + DIM, *offset = force + DIM, *shear = offset + PIVOTS;
  V *beta = shear + FEATURES * PIVOTS, *arguments = paths.values ? beta + 1 : nullptr;

  INLINE V& weight(int pivot, int batch, int output, int k) {
    return shear[pivot * FEATURES + (batch * K + k) * PIVOTS + output];
  }

  static INLINE V broadcast(float x) { return all(x); }
  static INLINE V broadcast(V x) { return x; }

  // Puts the matrix with these strides, times `column`, into the dense block of `force`.
  template <class Entry>
  INLINE void product(const Entry* __restrict matrix, int down, int across) {
    constexpr int ROWS = 8;  // side by side, to keep the processor's pipelines full
    for (int first = 0; first < dense; first += ROWS) {
      int row[ROWS];
      V sum[ROWS];
      UNROLL for (int i = 0; i < ROWS; ++i)
        row[i] = first + i < dense ? first + i : first, sum[i] = V{};
      const Entry* entry = matrix;
      for (int j = 0; j < dense; ++j, entry += across)
        UNROLL for (int i = 0; i < ROWS; ++i) sum[i] += broadcast(entry[row[i] * down]) * column[j];
      UNROLL for (int i = 0; i < ROWS; ++i) force[paths.block[row[i]]] = sum[i];
    }
  }
  DEVICE NOINLINE void multiply(int down, int across) {
    if (entries) product(matrices, down, across);
    else product(paths.matrix, down, across);
  }

  // Finds the shear's offsets. They depend on no pivot, so it preserves volume.
  DEVICE NOINLINE void find_offsets() {
    for (int i = 0; i < DIM; ++i) at[i] = narrow(z[i]);
    for (int i = 0; i < PIVOTS; ++i) at[paths.pivots[i]] = offset[i] = V{};
    for (int b = 0; b < BATCHES; ++b) {
      Features::template run<K>(at, nullptr, batches[b].x, batches[b].memo, batches[b].value);
      for (int i = 0; i < PIVOTS; ++i)
        for (int o = 0; o < PIVOTS; ++o)
          EACH offset[i] += weight(i, b, o, k) * batches[b].value[o][k];
    }
  }

  // Finds the force, in the coordinates of the momentum.
  DEVICE void find_force() {
    find_offsets();
    for (int i = 0; i < PIVOTS; ++i) at[paths.pivots[i]] = narrow(z[paths.pivots[i]]) + offset[i];
    gradient(plan, at, slope, arguments);
    M::prior(at, gradient.numbers(), force);
    // Where the grid fails the prior alone steers, so that no region is closed to the chain.
    V zero{};
    for (int i = 0; i < DIM; ++i) zero += slope[i] - slope[i];
    for (int i = 0; i < DIM; ++i) slope[i] = force[i] + select(zero == 0, *beta * slope[i], V{});
    V at_pivots[PIVOTS + 1];
    for (int i = 0; i < PIVOTS; ++i) at_pivots[i] = slope[paths.pivots[i]];
    for (int b = 0; b < BATCHES; ++b) {
      V bar[Features::OUT][K] = {};
      for (int i = 0; i < PIVOTS; ++i)
        for (int o = 0; o < PIVOTS; ++o) EACH bar[o][k] += weight(i, b, o, k) * at_pivots[i];
      const Batch& batch = batches[b];
      Features::template vjp<K>(at, nullptr, batch.x, batch.memo, bar, nullptr, slope, nullptr);
    }
    for (int i = 0; i < PIVOTS; ++i) slope[paths.pivots[i]] = at_pivots[i];
    for (int i = 0; i < DIM; ++i) force[i] = narrow(scales[i]) * slope[i];
    for (int j = 0; j < dense; ++j) column[j] = slope[paths.block[j]];
    multiply(1, dense);
  }

  // Moves each lane along its momentum for this time.
  DEVICE NOINLINE void drift(const Doubles& time) {
    for (int i = 0; i < DIM; ++i) z[i] += time * scales[i] * momentum[i];
    // Rounding is symmetric about zero, so this velocity too is reversed with the momentum.
    for (int j = 0; j < dense; ++j) column[j] = narrow(momentum[paths.block[j]]);
    multiply(dense, 1);
    for (int i = 0; i < dense; ++i) z[paths.block[i]] += time * WIDEN(force[paths.block[i]]);
  }

 public:
  template <class... Options>
  DEVICE Leapfrog(const Plan* plan, const Trajectories& paths, Options... of_gradient)
      : plan(plan), paths(paths), gradient(of_gradient...) {}

  // Integrates the trajectories of LANES chains, from the `first` on.
  DEVICE void integrate(int64_t first) {
    const int used = paths.chains - first < LANES ? paths.chains - first : LANES;
    auto load = [&](auto* to, const auto* from, int64_t size) {
      load_lanes(to, from + first * size, size, used);
    };
    auto store = [&](double* to, const auto* from, int64_t size) {
      store_lanes(to + first * size, from, size, used, size);
    };
    load(z, paths.position, DIM);
    load(scales, paths.scales, DIM), load(matrices, paths.matrix, entries);
    load(shear, paths.shear, PIVOTS * FEATURES);
    load(step, paths.step, 1), load(beta, paths.beta, 1);
    const double* input = paths.reference_inputs;
    for (int b = 0; b < BATCHES; ++b)
      EACH for (int i = 0; i < Features::IN; ++i) batches[b].x[i][k] = all(*input++);
    find_offsets();
    for (int i = 0; i < PIVOTS; ++i) z[paths.pivots[i]] -= WIDEN(offset[i]);
    if (paths.shifted) load(momentum, paths.shift, DIM), drift(WIDEN(all(1)));
    load(momentum, paths.momentum, DIM);
    V taken{};
    for (int64_t done = 0;; ++done) {
      find_force();
      const Doubles kick = *step * (done == 0 || done == paths.steps ? 0.5 : 1.0);
      Doubles square{};
      for (int i = 0; i < DIM; ++i) {
        momentum[i] += kick * WIDEN(force[i]);
        square += momentum[i] * momentum[i];
      }
      if (done == paths.steps) break;
      // A lane that has diverged turns NaN, and then asks for no substeps.
      const V running = truth(narrow(square) < float(*paths.limit));
      drift(*step * WIDEN(running / running));
      taken += running;
      if (!any(running > 0)) break;
    }
    for (int i = 0; i < PIVOTS; ++i) z[paths.pivots[i]] += WIDEN(offset[i]);
    store(paths.position, z, DIM), store(paths.momentum, momentum, DIM);
    store(paths.arguments, arguments, paths.values), store(paths.taken, &taken, 1);
  }
};

}  // namespace udeuq
