// Whole Hamiltonian trajectories. The force is in float32, but positions and momenta are in
// float64, so that the map is reversible and preserves volume whatever the force's errors.
#pragma once
#include "gradient.h"
#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace udeuq {

typedef double D __attribute__((vector_size(8 * LANES)));
INLINE V narrow(const D& x) { return __builtin_convertvector(x, V); }
#define WIDEN(x) __builtin_convertvector(x, D)

// `kernel.py` fills this in. `inference/geometry.py` explains the arrays from `matrix` on.
struct Flight {
  double *position, *momentum, *taken, *arguments;
  int64_t chains, steps, values, dense;
  const double *limit, *step, *beta, *matrix, *scales, *shear, *anchors;
  const int64_t *block, *pivots;
};

// Denormal numbers would make a decaying state a hundred times as slow.
struct FlushDenormals {
#if defined(__SSE__)
  const unsigned before = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(before | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(before); }
#endif
};

template <class M>
class Leapfrog {
  using Features = typename M::Features;
  static constexpr int DIM = M::DIM, K = 4, BATCHES = M::ANCHORS / K;
  static constexpr int PIVOTS = BATCHES ? Features::OUT : 0, FEATURES = M::ANCHORS * PIVOTS;
  struct Batch {
    V x[Features::IN][K], memo[Features::MEMO][K], value[Features::OUT][K];
  };
  const Plan* plan;
  const Flight& f;
  const int dense = f.dense;
  Gradient<M> gradient;
  Room<D> doubles;
  Room<V> floats;
  Room<Batch> room;
  Batch* batches = room.reserve(BATCHES + 1);
  D *z = doubles.zeros(3 * DIM + dense * dense + 1), *momentum = z + DIM, *scales = momentum + DIM;
  D *matrix = scales + DIM, *step = matrix + dense * dense;
  V *at = floats.zeros(3 * DIM + (1 + FEATURES) * PIVOTS + f.values + 1), *pull = at + DIM;
  V *push = pull + DIM, *offset = push + DIM, *shear = offset + PIVOTS;
  V *beta = shear + FEATURES * PIVOTS, *arguments = f.values ? beta + 1 : nullptr;

  INLINE V& weight(int pivot, int batch, int output, int k) {
    return shear[pivot * FEATURES + (batch * K + k) * PIVOTS + output];
  }

  // The shear's offsets. They depend on no pivot, so it preserves volume.
  void find_offsets() {
    for (int i = 0; i < DIM; ++i) at[i] = narrow(z[i]);
    for (int i = 0; i < PIVOTS; ++i) at[f.pivots[i]] = offset[i] = V{};
    for (int b = 0; b < BATCHES; ++b) {
      Features::template run<K>(at, nullptr, batches[b].x, batches[b].memo, batches[b].value);
      for (int i = 0; i < PIVOTS; ++i)
        for (int o = 0; o < PIVOTS; ++o)
          EACH offset[i] += weight(i, b, o, k) * batches[b].value[o][k];
    }
  }

  // Into `push`, in the coordinates of the momentum.
  void find_force() {
    find_offsets();
    for (int i = 0; i < PIVOTS; ++i) at[f.pivots[i]] = narrow(z[f.pivots[i]]) + offset[i];
    gradient(plan, at, pull, arguments);
    M::prior(at, gradient.numbers(), push);
    // Where the grid fails the prior alone steers, so that no region is closed to the chain.
    V zero{};
    for (int i = 0; i < DIM; ++i) zero += pull[i] - pull[i];
    for (int i = 0; i < DIM; ++i) pull[i] = push[i] + select(zero == 0, *beta * pull[i], V{});
    V held[PIVOTS + 1];
    for (int i = 0; i < PIVOTS; ++i) held[i] = pull[f.pivots[i]];
    for (int b = 0; b < BATCHES; ++b) {
      V bar[Features::OUT][K] = {};
      for (int i = 0; i < PIVOTS; ++i)
        for (int o = 0; o < PIVOTS; ++o) EACH bar[o][k] += weight(i, b, o, k) * held[i];
      const Batch& own = batches[b];
      Features::template vjp<K>(at, nullptr, own.x, own.memo, bar, nullptr, pull, nullptr);
    }
    for (int i = 0; i < PIVOTS; ++i) pull[f.pivots[i]] = held[i];
    for (int i = 0; i < DIM; ++i) push[i] = narrow(scales[i]) * pull[i];
    for (int j = 0; j < dense; ++j)
      for (int i = 0; i < dense; ++i)
        push[f.block[i]] += narrow(matrix[j * dense + i]) * pull[f.block[j]];
  }

 public:
  explicit Leapfrog(const Plan* plan, const Flight& flight) : plan(plan), f(flight) {}

  void fly(int64_t first) {
    const int used = f.chains - first < LANES ? f.chains - first : LANES;
    auto load = [&](auto* to, const double* from, int64_t size) {
      for (int i = 0; i < size; ++i)
        EACH_LANE to[i][lane] = lane < used ? from[(first + lane) * size + i] : NOT_A_NUMBER;
    };
    load(z, f.position, DIM), load(momentum, f.momentum, DIM), load(scales, f.scales, DIM);
    load(matrix, f.matrix, dense * dense), load(shear, f.shear, PIVOTS * FEATURES);
    load(step, f.step, 1), load(beta, f.beta, 1);
    const double* anchor = f.anchors;
    for (int b = 0; b < BATCHES; ++b)
      EACH for (int i = 0; i < Features::IN; ++i) batches[b].x[i][k] = all(*anchor++);
    find_offsets();
    for (int i = 0; i < PIVOTS; ++i) z[f.pivots[i]] -= WIDEN(offset[i]);
    V taken{};
    for (int64_t done = 0;; ++done) {
      find_force();
      const D kick = *step * (done == 0 || done == f.steps ? 0.5 : 1.0);
      D square{};
      for (int i = 0; i < DIM; ++i) {
        momentum[i] += kick * WIDEN(push[i]);
        square += momentum[i] * momentum[i];
      }
      if (done == f.steps) break;
      // A lane that has diverged turns NaN, and then asks for no cuts.
      const V sound = truth(narrow(square) < float(*f.limit));
      const D drift = *step * WIDEN(sound / sound);
      for (int i = 0; i < DIM; ++i) z[i] += drift * scales[i] * momentum[i];
      for (int i = 0; i < dense; ++i)
        for (int j = 0; j < dense; ++j)
          z[f.block[i]] += drift * matrix[i * dense + j] * momentum[f.block[j]];
      taken += sound;
      float left = 0;
      EACH_LANE left += sound[lane];
      if (!left) break;
    }
    for (int i = 0; i < PIVOTS; ++i) z[f.pivots[i]] += WIDEN(offset[i]);
    for (int lane = 0; lane < used; ++lane) {
      const int64_t chain = first + lane;
      for (int i = 0; i < DIM; ++i)
        f.position[chain * DIM + i] = z[i][lane], f.momentum[chain * DIM + i] = momentum[i][lane];
      for (int64_t i = 0; i < f.values; ++i) f.arguments[chain * f.values + i] = arguments[i][lane];
      f.taken[chain] = taken[lane];
    }
  }
};

// Returns 1 if memory ran out.
template <class M>
int fly(const Plan* plan, const Flight* flight) {
  const FlushDenormals flush;
  try {
    Leapfrog<M> leapfrog(plan, *flight);
    for (int64_t first = 0; first < flight->chains; first += LANES) leapfrog.fly(first);
  } catch (int) {
    return 1;
  }
  return 0;
}

}  // namespace udeuq
