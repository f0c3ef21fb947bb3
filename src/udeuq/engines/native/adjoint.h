// The reverse sweep over a solver's tape: the exact gradient of the steps that were taken.
//
// Moving a stop or a crossing by dt lengthens one interval and shortens the next. That gives its
// time a cotangent, which a crossing passes on to the margin whose zero it is.
#pragma once
#include "native/solver.h"

namespace udeuq {

template <class Model, class Method>
class Adjoint : public Solver<Model, Method> {
  using Base = Solver<Model, Method>;
  using Base::length, Base::modes, Base::notes, Base::p, Base::saved, Base::tape;
  using Base::M, Base::N, Base::P, Base::SINGLE_FIT, Base::VECTORS;
  static constexpr int ODE_STATES = Model::ODE_STATES;
  V p_bar[VECTORS] = {};
  V across_bar[SINGLE_FIT ? VECTORS : 1] = {};  // a single fit's share that lies across the lanes

  void begin_fit(const Batch& batch, int64_t fit, int lane, double* gradient) {
    this->load_fit(batch, fit, lane, gradient);
    if (SINGLE_FIT) fill(gradient, P, 0.0);
    for (int i = 0; i < VECTORS; ++i) p_bar[i][lane] = 0, across_bar[SINGLE_FIT ? i : 0] = V{};
  }

  void end_fit(int lane, double* gradient) {
    if constexpr (SINGLE_FIT) Model::finish(p);
    for (int i = 0; i < VECTORS; ++i) {
      if (SINGLE_FIT) gradient[i] += p_bar[i][0] + sum_of_lanes(across_bar + i);
      else gradient[i] = p_bar[i][lane];
    }
  }

  // Returns the product of a cotangent of the states with their rates at the end of a record.
  INLINE V along_flow(const V* y_bar, size_t step) {
    V sum{};
    for (int i = 0; i < ODE_STATES; ++i) sum += op_scale(y_bar[i], tape[step].end_rate[i]);
    return sum;
  }

  // Takes the cotangents back through a jump or a crossing. The model's functions work on all
  // lanes, so their results are kept apart, and only the note's lane is added.
  void through_event(const Note& note, V* y_bar, V& t_bar) {
    const int lane = note.lane;
    const V t = all(saved[note.saved]);
    V y[N], by_y[ODE_STATES], by_t, by_p[VECTORS] = {};
    for (int i = 0; i < N; ++i) y[i] = all(saved[note.saved + 1 + i]);
    double factor = 1;
    if (note.kind == Note::JUMP) {
      Model::update_vjp(p, modes, t, y, y_bar, by_y, &by_t, by_p);
      for (int i = 0; i < ODE_STATES; ++i) y_bar[i][lane] = 0;
      t_bar[lane] += by_t[lane];
    } else {
      V seed[Model::SURFACES] = {};
      seed[note.index] = all(1);
      Model::timing_vjp(p, modes, t, y, seed, by_y, &by_t, by_p);
      const double speed = by_t[lane] + along_flow(by_y, note.step - 1)[lane];
      const double time_bar = t_bar[lane] + along_flow(y_bar, note.step - 1)[lane];
      if (!time_bar || !__builtin_isfinite(1 / speed)) return;
      factor = -time_bar / speed;
    }
    for (int i = 0; i < ODE_STATES; ++i) y_bar[i][lane] += factor * by_y[i][lane];
    for (int i = 0; i < VECTORS; ++i) p_bar[i][lane] += factor * by_p[i][lane];
  }

 public:
  // Fills in the cotangents of the fits on the tape. Rows of failed fits are left as they are.
  NOINLINE void sweep(const Batch& batch, const Cotangents& bar) {
    V y_bar[N] = {}, rate_bar[N] = {}, t_bar{};  // t_bar is of the time of a lane's last restart
    int sweeping = 0;  // fits that have begun and not ended. Failed ones never begin
    const Note* note = notes.end();
    for (size_t step = length + 1; step-- > 0;) {
      this->rewind(batch, step);
      if (length > tape.SHORT) tape.prefetch(step - 1);
      if (sweeping && (!SINGLE_FIT || tape[step].accepted[0]))
        this->method.step_vjp(p, modes, tape[step], y_bar, rate_bar, p_bar,
                              SINGLE_FIT ? across_bar : p_bar);
      while (note != notes.begin() && note[-1].step == step) {
        --note;
        const int64_t fit = note->fit, row = fit * batch.stops + note->index;
        const int lane = note->lane;
        if (this->status[fit] != OK) continue;
        if (note->kind == Note::ARRIVAL) {
          const bool last = note->index == batch.stops - 1;
          if (last) {
            begin_fit(batch, fit, lane, bar.coefficients + fit * P), ++sweeping;
            for (int i = 0; i < N; ++i) y_bar[i][lane] = rate_bar[i][lane] = 0;
          }
          this->load(modes, lane, batch.modes + row * M, M);
          if (batch.dose<N>(row))
            for (int i = 0; i < N; ++i) bar.doses[row * (N + 1) + 1 + i] = y_bar[i][lane];
          for (int i = 0; i < ODE_STATES; ++i) y_bar[i][lane] += bar.states[row * N + i];
          if (!last && modes_change<M>(batch.modes + (row + 1) * M))
            bar.times[row] += along_flow(y_bar, step - 1)[lane];
        } else if (note->kind == Note::DEPARTURE) {
          t_bar[lane] = -along_flow(y_bar, step)[lane];
        } else if (note->kind == Note::SWITCH) {
          bar.times[row - 1] += t_bar[lane];
        } else if (note->kind == Note::START) {
          end_fit(lane, bar.coefficients + fit * P), --sweeping;
          for (int i = 0; i < N; ++i) bar.initial[fit * N + i] = i < ODE_STATES ? y_bar[i][lane] : 0;
        } else if constexpr (Base::LOCATES) {
          through_event(*note, y_bar, t_bar);
        }
      }
    }
  }
};

}  // namespace udeuq
