// Solving with I - c J, where J is the model's sparse Jacobian.
//
// There is no pivoting, which would make lanes differ. Error control keeps c times any growth rate
// below 1, so the pivots of ordinary models stay away from zero; a bad one shows as a failed Newton
// iteration, and the step is shortened.
#pragma once
#include "simd.h"

namespace udeuq {

template <class Model, bool SOLO>
class Factors {
  static constexpr int N = Model::STATES;
  // By rows, fill-in included. L has a unit diagonal; U's is held as its inverse.
  V entries[Model::ROW_START[N]], row[N];

 public:
  void compute(const V* p, const V* forcing, const V* y, const V (*memo)[1], V c) {
    Model::template jacobian<SOLO>(p, forcing, y, memo, entries);
    UNROLL for (int i = 0; i < N; ++i) {
      const int first = Model::ROW_START[i], last = Model::ROW_START[i + 1];
      UNROLL for (int e = first; e < last; ++e)
        row[Model::COLUMN[e]] = select(op_abs(entries[e]) < INF, -c * entries[e], V{});
      row[i] += 1;
      UNROLL for (int e = first; e < Model::DIAGONAL[i]; ++e) {
        const int k = Model::COLUMN[e];
        const V ratio = row[k] *= entries[Model::DIAGONAL[k]];
        for (int f = Model::DIAGONAL[k] + 1; f < Model::ROW_START[k + 1]; ++f)
          row[Model::COLUMN[f]] -= ratio * entries[f];
      }
      row[i] = 1 / row[i];
      UNROLL for (int e = first; e < last; ++e) entries[e] = row[Model::COLUMN[e]];
    }
  }

  void solve(V* __restrict x) const {
    UNROLL for (int i = 0; i < N; ++i)
      UNROLL for (int e = Model::ROW_START[i]; e < Model::DIAGONAL[i]; ++e)
        x[i] -= entries[e] * x[Model::COLUMN[e]];
    UNROLL for (int i = N - 1; i >= 0; --i) {
      UNROLL for (int e = Model::DIAGONAL[i] + 1; e < Model::ROW_START[i + 1]; ++e)
        x[i] -= entries[e] * x[Model::COLUMN[e]];
      x[i] *= entries[Model::DIAGONAL[i]];
    }
  }

  void solve_transposed(V* __restrict x) const {
    UNROLL for (int i = 0; i < N; ++i) {
      x[i] *= entries[Model::DIAGONAL[i]];
      UNROLL for (int e = Model::DIAGONAL[i] + 1; e < Model::ROW_START[i + 1]; ++e)
        x[Model::COLUMN[e]] -= entries[e] * x[i];
    }
    UNROLL for (int i = N - 1; i >= 0; --i)
      UNROLL for (int e = Model::ROW_START[i]; e < Model::DIAGONAL[i]; ++e)
        x[Model::COLUMN[e]] -= entries[e] * x[i];
  }
};

}  // namespace udeuq
