// Adaptive solving of one fit, and the reverse sweep. The steps are the native
// engine's own, and their control follows `native/solver.h`.
//
// Arithmetic is cheaper here than memory, so the tape holds only where each accepted step began,
// and the sweep takes the step again.
#pragma once
#include "forcings.h"

namespace udeuq {

enum Status { OK, TOO_MANY_STEPS, DIVERGED, STIFF };
enum Choice { AUTOMATIC, ONLY_EXPLICIT, ONLY_IMPLICIT };

struct Settings {
  Tolerances tolerances;
  double max_steps, longest;
  Choice choice;
  int forced;
  int64_t stops;
};

// One fit's inputs. modes[i] holds from stop i - 1 to stop i.
struct Fit {
  const double *coefficients, *initial, *times, *modes;
};

struct Cotangents {
  const double* states;
  double *coefficients, *initial, *times;
};

// One fit's last `capacity` steps, as a ring.
struct Tape {
  double* first;
  int64_t capacity;
};

struct Outcome {
  Status status;
  int64_t steps, stop;  // the steps that were accepted, and the first stop that was not reached
};

// A step on a tape is its time, length and stop, the state and its rate; and then, if the forcings
// are costly, their values and their cotangents.
template <class Model>
constexpr int HEAD = 3 + 2 * Model::STATES;
template <class Model>
constexpr int ENTRY = HEAD<Model> + 2 * TAPED<Model>;

template <class Model, class Method>
class Solver {
  using Record = typename Method::Record;
  static constexpr int N = Model::STATES, P = Model::COEFFICIENTS, M = Model::MODES;
  static constexpr int F = Model::FORCINGS, LAST = Method::STAGES - 1;

  static INLINE void load(V* target, const double* row, int count) {
    UNROLL for (int i = 0; i < count; ++i) target[i] = row[i];
  }

  static INLINE bool restarts(const Fit& fit, int64_t stop) {
    bool changed = false;
    for (int i = 0; i < M; ++i) changed |= fit.modes[stop * M + i] != fit.modes[(stop - 1) * M + i];
    return changed;
  }

  static INLINE V fastest_rate(const V* p, const Record& r, V* perron) {
    V product[N], forcing[Model::FORCINGS], bound{};
    r.forcing.read(Method::TIMES - 1, forcing);
    Model::template stiffness<false>(p, forcing, r.y[LAST], r.memo[LAST], perron, product);
    UNROLL for (int i = 0; i < N; ++i) bound = upper(product[i] * quotient(1, perron[i]), bound);
    bound = select(bound < 1e300, bound, V{});
    const V inverse = 1 / bound;
    UNROLL for (int i = 0; i < N; ++i) {
      const V next = upper(lower(product[i] * inverse, 1), 1e-15);
      perron[i] = (V)(((Bits)next >> 1) + ((Bits)perron[i] >> 1));
    }
    return bound;
  }

 public:
  // Ends early once `most` steps are accepted. `states` and `tape.first` may be null.
  static INLINE Outcome solve(const Settings& s, const Fit& fit, const V* p, const Tape& tape,
                              double* states, int64_t most = -1) {
    Method method;
    V y[N], rate[N], perron[N], error[N], modes[M];
    load(y, fit.initial, N), load(modes, fit.modes, M);
    UNROLL for (int i = 0; i < N; ++i) rate[i] = 0, perron[i] = 1;
    double t = fit.times[0], target = t, budget = s.max_steps + 2 * s.stops;
    const double end = fit.times[s.stops - 1], price = 150 + 4 * s.stops;
    const double first = lower(upper(1e-10 * end, 1e-3 * (end - t)), s.longest).x;
    double h = first;
    int64_t steps = 0, stop = 0, slot = 0;
    int strain = 0;
    for (bool restart = true; steps != most;) {
      Record r;
      const double left = target - t;
      const bool lands = 1.05 * h >= left && (!restart || left <= 0);
      const double tried = restart ? 0 : lands ? left : h;
      r.t = t, r.h = tried;
      method.step(p, modes, y, rate, r, error, s.tolerances, -1);

      V squared{};
      UNROLL for (int i = 0; i < N; ++i) {
        const V size = upper(op_abs(y[i]), op_abs(r.y[LAST][i]));
        const V scaled = quotient(error[i], s.tolerances.atol + s.tolerances.rtol * size);
        squared += scaled * scaled + 0 * size;  // an infinite state must not pass
      }
      squared = lower(squared * (1.0 / N), 1e300);
      const bool accepted = squared.x <= 1, arrived = accepted && lands;
      if (accepted) {
        if (tape.first) {
          double* entry = tape.first + slot * ENTRY<Model>;
          entry[0] = t, entry[1] = tried, entry[2] = 2 * stop + restart;
          UNROLL for (int i = 0; i < N; ++i)
            entry[3 + i] = y[i].x, entry[3 + N + i] = rate[i].x;
          UNROLL for (int i = 0; i < TAPED<Model>; ++i)
            entry[HEAD<Model> + i] = r.forcing.memo[row_of<Model>(i % F)][i / F].x;
          if (++slot == tape.capacity) slot = 0;
        }
        UNROLL for (int i = 0; i < N; ++i) y[i] = r.y[LAST][i], rate[i] = r.end_rate[i];
        t = lands ? target : t + tried, ++steps;
      }

      V proposed = tried * lower(upper(0.9 * Method::growth(squared), 0.2), 10);
      if (accepted && tried < h) proposed = upper(h, proposed);
      proposed = lower(proposed, s.longest);
      budget -= 1;
      bool stiff = false;
      if constexpr (Method::EXPLICIT) {
        const V fastest = fastest_rate(p, r, perron);
        proposed = lower(upper(Method::STABLE / fastest, 0.2 * h), proposed);
        const double reach = proposed.x * fastest.x;
        const double worth = reach > 0.95 * Method::STABLE ? price : 6 * price;
        strain = reach > 1.5 ? strain + 1 : strain - (strain > 0);
        stiff = s.choice == AUTOMATIC &&
                ((strain > 10 && end - t > worth * proposed.x) || (budget < 0 && reach > 0.5));
      }
      h = proposed.x;

      const bool stuck = !accepted && restart;
      restart = false;
      if (arrived) {
        do {
          if (states) UNROLL for (int i = 0; i < N; ++i) states[stop * N + i] = y[i].x;
          if (++stop == s.stops) return {OK, steps, stop};
          target = fit.times[stop], restart = restarts(fit, stop);
        } while (!restart && target <= t);
        if (restart) {
          load(modes, fit.modes + stop * M, M);
          UNROLL for (int i = 0; i < N; ++i) rate[i] = 0;
          if (s.forced && h > first) h = first;
        }
      } else if (stuck || h < upper(4e-15 * t, 1e-30 * first).x) return {DIVERGED, steps, stop};
      else if (stiff) return {STIFF, steps, stop};
      else if (budget < 0) return {TOO_MANY_STEPS, steps, stop};
    }
    return {OK, steps, stop};
  }

  // For a fit that succeeded in so many steps. If they outran its tape (LONG), it is solved again
  // for each tapeful. All those solves are one piece of code, and so round alike.
  template <bool LONG>
  static INLINE bool sweep(const Settings& s, const Fit& fit, const V* p, const Tape& tape,
                           int64_t steps, V* p_bar, const Cotangents& bar) {
    constexpr bool REPLAYS = COSTLY<Model> && !LONG;
    Method method;
    V y_bar[N] = {}, rate_bar[N] = {};
    int64_t later = s.stops, slot = steps;
    if (LONG) steps = -1;
    do {
      if constexpr (LONG) {
        const Outcome again = solve(s, fit, p, tape, nullptr, steps);
        if (again.status != OK) return false;
        steps = again.steps, slot = steps % tape.capacity;
      }
      for (int64_t left = tape.capacity; left && steps; --left, --steps) {
        slot = (slot ? slot : tape.capacity) - 1;
        double* entry = tape.first + slot * ENTRY<Model>;
        if (slot) prefetch(entry - ENTRY<Model>), prefetch(entry - TAPED<Model> - 1);
        const int64_t code = entry[2], stop = code / 2;
        Record r;
        V y[N], rate[N], error[N], modes[REPLAYS ? TAPED<Model> : M];
        r.t = entry[0], r.h = entry[1], r.accepted = -1;
        UNROLL for (int i = 0; i < N; ++i)
          y[i] = entry[3 + i], rate[i] = entry[3 + N + i];
        if constexpr (REPLAYS) load(modes, entry + HEAD<Model>, TAPED<Model>);
        else load(modes, fit.modes + stop * M, M);
        method.step(p, modes, y, rate, r, error, s.tolerances, -1);
        // Moving a stop by dt lengthens one interval and shortens the next.
        const auto push = [&] {
          V sum{};
          UNROLL for (int i = 0; i < N; ++i) sum += op_scale(y_bar[i], r.end_rate[i]);
          return sum.x;
        };
        while (later > stop) {
          --later;
          UNROLL for (int i = 0; i < N; ++i) y_bar[i] += bar.states[later * N + i];
          if (later < s.stops - 1 && restarts(fit, later + 1)) bar.times[later] += push();
        }
        method.step_vjp(p, modes, r, y_bar, rate_bar, p_bar,
                        REPLAYS ? (V*)(entry + HEAD<Model> + TAPED<Model>) : p_bar);
        if (code % 2 && stop) bar.times[stop - 1] -= push();
      }
    } while (LONG && steps);
    UNROLL for (int i = 0; i < N; ++i) bar.initial[i] = y_bar[i].x;
    return true;
  }
};

}  // namespace udeuq
