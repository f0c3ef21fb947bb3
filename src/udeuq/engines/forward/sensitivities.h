// The derivatives of every state at every stop, with respect to all coefficients and initial states.
//
// They follow S' = M S + B from step to step. M and B are the exact derivatives of one step, and
// come a row at a time from the step's adjoint. So a network's weights cost one pass per state,
// where the sensitivity equations would take them through every stage. After a dose, the columns of
// the initial states start afresh, and are those of the states just after it.
#pragma once
#include "native/methods.h"

namespace udeuq {

template <class Model, class Method>
class Sensitivities : public Solver<Model, Method> {
  using Base = Solver<Model, Method>;
  using Base::load, Base::modes, Base::notes, Base::p;
  static constexpr int N = Base::N, P = Base::P, M = Base::M, COLUMNS = P + N;
  V carried[N][COLUMNS] = {}, added[N][COLUMNS] = {};

  // Fills `matrix`, and adds to `added`. A step is also given the rate at its start, which is a
  // function of the state there.
  INLINE void differentiate(const typename Base::Record& r, const V* y, V (*matrix)[N]) {
    static constexpr double AT_START[1] = {0};
    Forcing<Model, 1, false> start;
    V forcing[Model::FORCINGS], memo[Model::RATE_MEMO][1], rate[N];
    start.evaluate(p, modes, AT_START, r.t, r.h);
    start.read(0, forcing);
    Model::template rate<false>(p, forcing, y, memo, rate);
    for (int i = 0; i < N; ++i) {
      V y_bar[N] = {}, rate_bar[N] = {}, through_rate[N], forcing_bar[1][Model::FORCINGS] = {};
      y_bar[i] = all(1);
      this->method.step_vjp(p, modes, r, y_bar, rate_bar, added[i], added[i]);
      Model::template rate_vjp<false>(p, forcing, y, memo, rate_bar, through_rate, forcing_bar[0],
                                      added[i]);
      start.vjp(p, modes, AT_START, r.t, r.h, forcing_bar, added[i]);
      for (int j = 0; j < N; ++j) matrix[i][j] = y_bar[j] + through_rate[j];
    }
  }

 public:
  // Follows the tape, and fills slopes[fit][column][stop][state] for the fits that succeeded.
  NOINLINE void carry(const Batch& batch, double* slopes) {
    V y[N] = {}, matrix[N][N];
    const Note* note = notes.begin();
    for (size_t step = 0;; ++step) {
      for (; note != notes.end() && note->step == step; ++note) {
        const int64_t fit = note->fit, stop = note->index;
        const int lane = note->lane;
        if (note->kind == Note::START || note->kind == Note::SWITCH)
          load(modes, lane, batch.modes + (fit * batch.stops + stop) * M, M);
        if (note->kind == Note::START) {
          load(p, lane, batch.coefficients + fit * P, P);
          load(y, lane, batch.initial + fit * N, N);
          for (int i = 0; i < N; ++i)
            for (int c = 0; c < COLUMNS; ++c) carried[i][c][lane] = c == P + i;
        } else if (note->kind == Note::ARRIVAL && this->status[fit] == OK) {
          double* row = slopes + (fit * COLUMNS * batch.stops + stop) * N;
          for (int c = 0; c < COLUMNS; ++c, row += batch.stops * N)
            UNROLL for (int i = 0; i < N; ++i) row[i] = carried[i][c][lane];
          if (const double* dose = batch.dose<N>(fit * batch.stops + stop))
            for (int i = 0; i < N; ++i) {
              y[i][lane] += dose[i];
              for (int j = 0; j < N; ++j) carried[i][P + j][lane] = i == j;
            }
        }
      }
      if (step == this->length) return;
      const auto& r = this->tape[step];
      this->tape.prefetch(step + 1);
      differentiate(r, y, matrix);
      // A step of no length changes nothing, whatever the slopes are where it stands.
      const Mask moves = r.h > 0;
      for (int c = 0; c < COLUMNS; ++c) {
        V before[N];
        UNROLL for (int j = 0; j < N; ++j) before[j] = carried[j][c];
        UNROLL for (int i = 0; i < N; ++i) {
          V sum = added[i][c];
          UNROLL for (int j = 0; j < N; ++j) sum += matrix[i][j] * before[j];
          carried[i][c] = select(moves, sum, before[i]), added[i][c] = V{};
        }
      }
      for (int i = 0; i < N; ++i) y[i] = select(r.accepted, r.y[Base::LAST][i], y[i]);
    }
  }
};

}  // namespace udeuq
