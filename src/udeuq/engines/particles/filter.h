// The bootstrap particle filter (Gordon, Salmond and Smith 1993), with particles in the lanes.
// `native.py` fills these structures, and `plan.py` explains their terms.
#pragma once
#include <algorithm>
#include <cmath>
#include <new>
#include <vector>

#include "compiler/network.h"
#include "compiler/table.h"
#include "particles/step.h"

namespace udeuq {

struct ParticleProblem {
  int64_t intervals, weight_count;
  uint64_t seed;
  const int64_t *actions, *cuts, *kinds, *row_cuts;
  const double *lengths, *weights, *initial;
  const double *of_moves, *of_rows;  // [move or row][coefficient]
};

// Adds `density(value(y))` to the weight of each block. Counts take few values, so where they are
// all small, each one's density is computed once.
template <int STATES, class Value, class Density>
INLINE void weigh(int64_t blocks, const V* y, V* log_weights, Value value, Density density) {
  V highest = {};
  Mask odd = {};
  for (int64_t b = 0; b < blocks && !any(odd); ++b) {
    const V x = value(y + b * STATES);
    odd = ~((x >= 0) & (x < 2. * blocks) & (x == whole_part(x))), highest = upper(highest, x);
  }
  if (any(odd)) {
    for (int64_t b = 0; b < blocks; ++b) log_weights[b] += density(value(y + b * STATES));
    return;
  }
  std::vector<V> table;
  V counts;
  EVERY(lane, LANES) counts[lane] = lane;
  for (; any(all(counts[0]) <= highest); counts += LANES) table.push_back(density(counts));
  const double* each = reinterpret_cast<const double*>(table.data());
  for (int64_t b = 0; b < blocks; ++b) {
    V x = value(y + b * STATES);
    EVERY(lane, LANES) x[lane] = each[int32_t(x[lane])];
    log_weights[b] += x;
  }
}

// Each array has an entry for each interval.
struct FilterResult {
  double *terms, *sizes, *undefined;
  int64_t* lineage;  // of one particle, chosen by its final weight
};

template <class M>
struct ParticleFilter {
  static constexpr int STATES = M::STATES, TILE = TILE_WIDTH / LANES;
  const ParticleProblem& problem;
  std::vector<V> p;
  std::vector<int64_t> steps;  // in each interval

  explicit ParticleFilter(const ParticleProblem& problem) : problem(problem) {
    for (int64_t i = 0; i < problem.weight_count; ++i) p.push_back(all(problem.weights[i]));
    for (const int64_t* cut = problem.cuts; cut < problem.cuts + problem.intervals; ++cut)
      steps.push_back(std::count(problem.actions + cut[0], problem.actions + cut[1], -1));
  }

  uint64_t key_of(int64_t interval) const { return mix(problem.seed + GOLDEN * (interval + 1)); }

  // Takes K blocks through an interval, calling `visit` after each move. They hold the particles
  // from `first` on.
  template <int K, class Visit>
  INLINE void advance(int64_t interval, int64_t first, Normals<M::NORMALS, K * LANES>& normals,
                      V* states, Visit visit) const {
    const int64_t begin = problem.cuts[interval], end = problem.cuts[interval + 1];
    const int64_t* actions = problem.actions;
    if constexpr (M::NORMALS > 0) normals.draw(key_of(interval), steps[interval], first);
    Bits indices;
    EVERY(lane, LANES) indices[lane] = first + lane;
    Random random[K];
    V y[K][STATES];
    EACH random[k] = {mix(key_of(interval) + (indices + k * LANES) * 0xd1342543de82ef95)};
    EACH EVERY(i, STATES) y[k][i] = states[k * STATES + i];
    for (int64_t move = begin, taken = 0; move < end; ++move) {
      const double* c = problem.of_moves + move * M::MOVE_COEFFICIENTS;
      const Step<M> step{p.data(), c, problem.lengths[move]};
      if (actions[move] < 0) step.template operator()<K>(y, random, normals.of_step(taken++));
      else SIDE_BY_SIDE M::act(actions[move], p.data(), c, y[k]);
      visit(y[0]);
    }
    EACH EVERY(i, STATES) states[k * STATES + i] = y[k][i];
  }

  // Writes the states before the first move and after each one. A path that ends where a filter's
  // particle did is that particle's own.
  void replay(const int64_t* lineage, double* path) const {
    V y[STATES];
    const auto write = [&](const V* states) { EVERY(i, STATES) *path++ = states[i][0]; };
    EVERY(i, STATES) y[i] = all(problem.initial[i]);
    write(y);
    Normals<M::NORMALS, LANES> normals;
    for (int64_t k = 0; k < problem.intervals; ++k) {
      advance<1>(k, lineage[k], normals, y, write);
      EVERY(i, STATES) y[i] = all(y[i][0]);
    }
  }

  void filter(int64_t count, const FilterResult& result) const {
    const int64_t blocks = count / LANES;
    std::vector<V> y(blocks * STATES), spare(y.size()), log_weights(blocks), weights(blocks);
    std::vector<int32_t> parents(problem.intervals * count + 1);
    for (size_t i = 0; i < y.size(); ++i) y[i] = all(problem.initial[i % STATES]);
    Normals<M::NORMALS, TILE_WIDTH> normals;

    for (int64_t k = 0; k < problem.intervals; ++k) {
      for (int64_t b = 0; b < blocks; b += TILE)
        advance<TILE>(k, b * LANES, normals, &y[b * STATES], [](V*) {});
      for (int64_t row = problem.row_cuts[k]; row < problem.row_cuts[k + 1]; ++row)
        M::observe(problem.kinds[row], p.data(), problem.of_rows + row * M::ROW_COEFFICIENTS,
                   blocks, y.data(), log_weights.data());
      if (!normalise(log_weights, weights, k, result)) return;
      choose_parents(weights, uniform(k, 1), &parents[k * count]);
      copy_parents(&parents[k * count], y, spare);
      y.swap(spare);
    }
    int64_t index = uniform(0, 2) * count;
    for (int64_t k = problem.intervals - 1; k >= 0; --k)
      result.lineage[k] = index = parents[k * count + index];
  }

  double uniform(int64_t interval, int use) const {
    return (mix(~key_of(interval) + use) >> 11) * 0x1p-53;
  }

  // Scales the weights to a mean of 1, and records the interval's likelihood and effective size.
  // Clears `log_weights`, and returns whether any particle is left.
  static bool normalise(std::vector<V>& log_weights, std::vector<V>& weights, int64_t k,
                        const FilterResult& result) {
    V highest = all(-INF), undefined = {}, sums = {}, squares = {};
    for (V& x : log_weights) {
      undefined += truth(~(x < INF));
      x = select(x < INF, x, all(-INF));
      highest = upper(highest, x);
    }
    double top = -INF, sum = 0, square = 0;
    EVERY(lane, LANES) top = std::max(top, highest[lane]), result.undefined[k] += undefined[lane];
    if (top == -INF) return result.terms[k] = -INF, false;
    for (size_t b = 0; b < weights.size(); ++b) {
      weights[b] = op_exp(log_weights[b] - top);
      sums += weights[b], squares += weights[b] * weights[b];
    }
    EVERY(lane, LANES) sum += sums[lane], square += squares[lane];
    const double mean = sum / (weights.size() * LANES);
    result.terms[k] = top + std::log(mean);
    result.sizes[k] = sum * sum / square;
    for (size_t b = 0; b < weights.size(); ++b) weights[b] *= 1 / mean, log_weights[b] = V{};
    return true;
  }

  // Systematic resampling, without a branch that depends on the weights: each particle marks where
  // its children begin, and one with no child is overwritten by the next. `parents` starts as zeros.
  static void choose_parents(const std::vector<V>& weights, double offset, int32_t* parents) {
    const int32_t count = weights.size() * LANES;
    const double* each = reinterpret_cast<const double*>(weights.data());
    for (int32_t i = 0; i < count && offset < count; offset += each[i++])
      parents[int32_t(offset)] = i;
    for (int32_t i = 1; i < count; ++i) parents[i] = std::max(parents[i], parents[i - 1]);
  }

  static void copy_parents(const int32_t* parents, const std::vector<V>& from, std::vector<V>& to) {
    for (size_t b = 0; b < from.size() / STATES; ++b) EVERY(lane, LANES) {
      const uint32_t parent = parents[b * LANES + lane];
      const double* source = reinterpret_cast<const double*>(&from[parent / LANES * STATES]);
      double* target = reinterpret_cast<double*>(&to[b * STATES]);
      EVERY(i, STATES) target[i * LANES + lane] = source[i * LANES + parent % LANES];
    }
  }
};

}  // namespace udeuq

// The filter returns 1 if there is too little memory.
#define EXPORT_FILTER(M)                                                                   \
  EXPORT int udeuq_filter(const ParticleProblem* problem, int64_t count,                   \
                          const FilterResult* result) {                                    \
    try {                                                                                  \
      return ParticleFilter<M>(*problem).filter(count, *result), 0;                        \
    } catch (const std::bad_alloc&) {                                                      \
      return 1;                                                                            \
    }                                                                                      \
  }                                                                                        \
  EXPORT void udeuq_replay(const ParticleProblem* problem, const int64_t* lineage,         \
                           double* path) {                                                 \
    ParticleFilter<M>(*problem).replay(lineage, path);                                     \
  }
