// Adaptive solving of a batch, one fit per lane, and the reverse sweep over its tape.
//
// Each lane has its own time and step size, and takes the next fit as soon as it finishes one. The
// tape holds whole vectors; two lists of events tell the reverse sweep which fit was where.
#pragma once
#include "tape.h"

namespace udeuq {

enum Status { OK, TOO_MANY_STEPS, DIVERGED, STIFF, CHATTERING = 6 };
enum Choice { AUTOMATIC, ONLY_EXPLICIT, ONLY_IMPLICIT };

struct Batch {
  int64_t fits, stops;
  // One row per fit. A fit starts at its first stop; modes[fit][i] holds from stop i - 1 to stop i.
  const double *coefficients, *initial, *times, *modes;
  Tolerances tolerances;
  double max_steps;
  Choice choice;
  bool forced;  // whether a change of mode can set off a pulse that the step before knew nothing of
  double longest;
};

struct Cotangents {
  const double* states;
  double *coefficients, *initial, *times;
};

// The fits of a batch that one solver takes, and their outcomes.
class Queue {
 protected:
  struct Waiting {
    double steps;
    int64_t fit;
  };
  List<Waiting> queue;
  List<double> steps_taken;
  size_t next = 0;

 public:
  List<int32_t> status;

  // Long fits go first, so that lanes finish together. A caller's next batch is usually much like
  // its last, and the order changes no result.
  __attribute__((noinline)) void schedule(const Batch& batch, const List<int64_t>& fits) {
    status.size = queue.size = next = 0;
    steps_taken.resize(batch.fits), status.resize(batch.fits);
    for (int64_t fit : fits) queue.push({steps_taken[fit], fit});
    std::qsort(queue.begin(), queue.size, sizeof(Waiting), [](const void* a, const void* b) {
      const auto steps = [](const void* x) { return static_cast<const Waiting*>(x)->steps; };
      return (steps(a) < steps(b)) - (steps(a) > steps(b));
    });
  }
};

inline bool has_nan(const double* row, int64_t count) {
  Mask found{};
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) found |= unaligned(row + i) != unaligned(row + i);
  for (; i < count; ++i)
    if (row[i] != row[i]) return true;
  return any(found);
}

struct Event {
  size_t step;
  int64_t fit, stop;
  int lane;
};

template <class Model, class Method>
class Solver : public Queue {
 protected:
  using Record = typename Method::Record;
  static constexpr int N = Model::STATES, P = Model::COEFFICIENTS, M = Model::MODES;
  static constexpr int LAST = Method::STAGES - 1;
  static constexpr size_t TAPE_BYTES = 96 << 20;
  static constexpr bool SOLO = Method::SOLO;
  // From this tolerance up, float32's error in a slope is lost in the method's own.
  static constexpr double ROUGH_RTOL = 1e-6;

  Method method;
  Tape<Record> tape;
  List<Event> arrivals, departures;  // steps that end at a stop; steps that restart
  size_t length = 0;  // of the tape
  // A lone fit has some coefficients in every lane, and its networks after those.
  static constexpr int SPREAD = SOLO ? Model::SPREAD : P;
  static constexpr int FITS = SOLO ? 1 : LANES;  // at a time
  V p[SPREAD + SOLO * (sizeof(typename Model::Networks) / sizeof(V) + 1)] = {};
  V p_bar[SPREAD] = {}, modes[M] = {};
  V across_bar[SOLO ? SPREAD : 1] = {};  // a lone fit's share of p_bar that lies across the lanes

  static void load(V* target, int lane, const double* row, int count) {
    for (int i = 0; i < count; ++i) {
      if (SOLO) target[i] = all(row[i]);
      else target[i][lane] = row[i];
    }
  }

  // Begins a solve, or a reverse sweep if there is a row for the gradient.
  void load_fit(const Batch& batch, int64_t fit, int lane, double* gradient = nullptr) {
    const double* row = batch.coefficients + fit * P;
    load(p, lane, row, SPREAD);
    if constexpr (SOLO) {
      // The implicit method's adjoint evaluates the rates, and takes differences of large slopes.
      const bool rough = Method::EXPLICIT && batch.tolerances.rtol >= ROUGH_RTOL;
      Model::pack(p, row, gradient, !gradient || !Method::EXPLICIT, rough);
    }
    if (!gradient) return;
    if (SOLO) fill(gradient, P, 0.0);
    for (int i = 0; i < SPREAD; ++i) p_bar[i][lane] = 0, across_bar[SOLO ? i : 0] = V{};
  }

  void finish_sweep(int lane, double* gradient) {
    if constexpr (SOLO) Model::finish(p);
    for (int i = 0; i < SPREAD; ++i) {
      double& total = gradient[i] = SOLO ? gradient[i] + p_bar[i][0] : p_bar[i][lane];
      for (int other = 0; SOLO && other < LANES; ++other) total += across_bar[i][other];
    }
  }

  static bool restarts(const Batch& batch, int64_t fit, int64_t stop) {
    const double* row = batch.modes + (fit * batch.stops + stop) * M;
    for (int i = 0; i < M; ++i)
      if (row[i] != row[i - M]) return true;
    return false;
  }

  // A rejected step gets cotangent zero, but zero times an overflow is NaN.
  static void sanitise(Record& r, int lane) {
    for (V* x = r.y[0]; x != reinterpret_cast<V*>(&r + 1); ++x) {
      if (SOLO) *x = all(1);
      else (*x)[lane] = 1;
    }
  }

  // An upper bound on the Jacobian's spectral radius: max (|J| v)_i / v_i, for any positive v
  // (Collatz-Wielandt). Nudging v towards the Perron vector makes it tight whatever the units.
  INLINE V fastest_rate(const Record& r, V* perron) const {
    V product[N], forcing[Model::FORCINGS], bound{};
    r.forcing.read(Method::TIMES - 1, forcing);
    Model::template stiffness<SOLO>(p, forcing, r.y[LAST], r.memo[LAST], perron, product);
    UNROLL for (int i = 0; i < N; ++i) bound = upper(product[i] / perron[i], bound);
    bound = select(bound < 1e300, bound, V{});
    const V inverse = 1 / bound;
    UNROLL for (int i = 0; i < N; ++i) {
      // The geometric mean, to within a few percent.
      const V next = upper(lower(product[i] * inverse, all(1)), all(1e-15));
      perron[i] = (V)(((Bits)next >> 1) + ((Bits)perron[i] >> 1));
    }
    return bound;
  }

 public:
  // Solves until the queue is empty, which it then reports, or until the tape is full. States are
  // written up to the stop where a fit fails, if `states` is given.
  __attribute__((noinline)) bool solve(const Batch& batch, bool taped, double* states) {
    V y[N] = {}, rate[N] = {}, perron[N] = {}, error[N];
    V t{}, h{}, target{}, end{}, budget{}, first{}, shortest{}, strain{};
    Mask live{}, restart{};
    int64_t fit[LANES], stop[LANES];
    // About what an implicit solve costs, in explicit steps.
    const double price = 150 + 4 * batch.stops;
    length = arrivals.size = departures.size = 0;

    const auto enter = [&](int lane) {
      load(modes, lane, batch.modes + (fit[lane] * batch.stops + stop[lane]) * M, M);
      for (int i = 0; i < N; ++i) rate[i][lane] = 0;
      restart[lane] = -1;
      if (batch.forced && h[lane] > first[lane]) h[lane] = first[lane];
      if (taped) departures.push({length, fit[lane], stop[lane], lane});
    };
    const auto refill = [&](int lane) {
      live[lane] = 0;
      while (next < queue.size && length * sizeof(Record) < TAPE_BYTES) {
        const int64_t f = fit[lane] = queue[next++].fit;
        const double *coefficients = batch.coefficients + f * P, *initial = batch.initial + f * N;
        const double* times = batch.times + f * batch.stops;
        // Callers pad batches with NaN, which must cost nothing.
        if (has_nan(coefficients + Model::FRAGILE, P - Model::FRAGILE) || has_nan(initial, N) ||
            has_nan(times, batch.stops)) {
          status[f] = DIVERGED;
          continue;
        }
        load_fit(batch, f, lane);
        load(y, lane, initial, N);
        for (int i = 0; i < N; ++i) perron[i][lane] = 1;
        t[lane] = target[lane] = times[0], end[lane] = times[batch.stops - 1];
        stop[lane] = 0, strain[lane] = 0, live[lane] = -1;
        const double share = 1e-3 * (end[lane] - t[lane]), least = 1e-10 * end[lane];
        const double step = share < least ? least : share;
        h[lane] = first[lane] = step < batch.longest ? step : batch.longest;
        shortest[lane] = 1e-30 * h[lane];
        budget[lane] = batch.max_steps + 2 * batch.stops;
        return enter(lane);
      }
    };
    const auto finish = [&](int lane, Status outcome) {
      status[fit[lane]] = outcome;
      steps_taken[fit[lane]] = batch.max_steps - budget[lane];
      refill(lane);
    };
    const auto arrive = [&](int lane) {
      const int64_t f = fit[lane];
      do {
        if (taped) arrivals.push({length - 1, f, stop[lane], lane});
        if (states)
          for (int i = 0; i < N; ++i) states[(f * batch.stops + stop[lane]) * N + i] = y[i][lane];
        if (++stop[lane] == batch.stops) return finish(lane, OK);
        target[lane] = batch.times[f * batch.stops + stop[lane]];
        if (restarts(batch, f, stop[lane])) return enter(lane);
      } while (target[lane] <= t[lane]);
    };

    for (int lane = 0; lane < FITS; ++lane) refill(lane);
    while (any(live)) {
      Record& r = tape[length];
      if (length > tape.SHORT) tape.prefetch(length + 1);
      length += taped;
      const V left = target - t;
      const Mask lands = (1.05 * h >= left) & (~restart | (left <= 0));
      r.t = t;
      const V tried = r.h = select(restart, V{}, select(lands, left, h));
      method.step(p, modes, y, rate, r, error, batch.tolerances, live);

      V squared{};
      UNROLL for (int i = 0; i < N; ++i) {
        const V size = upper(op_abs(y[i]), op_abs(r.y[LAST][i]));
        const V scaled = error[i] / (batch.tolerances.atol + batch.tolerances.rtol * size);
        squared += scaled * scaled + 0 * size;  // an infinite state must not pass
      }
      squared = lower(squared * (1.0 / N), all(1e300));
      const Mask accepted = r.accepted = squared <= 1, wild = squared > 1e20;
      r.h = select(accepted, tried, V{});
      UNROLL for (int i = 0; i < N; ++i) {
        y[i] = select(accepted, r.y[LAST][i], y[i]);
        rate[i] = select(accepted, r.end_rate[i], rate[i]);
      }
      const Mask arrived = accepted & lands;
      t = select(arrived, target, t + r.h);

      V proposed = tried * lower(upper(0.9 * Method::growth(squared), all(0.2)), all(10));
      // A step cut short by a stop says little about the next.
      proposed = select(accepted & (tried < h), upper(h, proposed), proposed);
      proposed = lower(proposed, all(batch.longest));
      budget -= 1;
      Mask stiff{};
      if constexpr (Method::EXPLICIT) {
        const V fastest = fastest_rate(r, perron);
        // The bound is loose for a step or two after the Jacobian changes shape.
        proposed = lower(upper(Method::STABLE / fastest, 0.2 * h), proposed);
        // Steps this long beside the fastest rate are held back by stability, not by accuracy. Short
        // of the bound that is less certain, so more must be at stake.
        const V reach = proposed * fastest;
        const V worth = select(reach > 0.95 * Method::STABLE, all(price), all(6 * price));
        strain = upper(strain + select(reach > 1.5, all(1), all(-1)), V{});
        if (batch.choice == AUTOMATIC)
          stiff = ((strain > 10) & (end - t > worth * proposed)) | ((budget < 0) & (reach > 0.5));
      }
      h = proposed;

      const Mask stuck = ~accepted & restart, tiny = h < upper(4e-15 * t, shortest);
      restart = Mask{};
      if (!any(live & (arrived | wild | tiny | stiff | (budget < 0)))) continue;
      for (int lane = 0; lane < FITS; ++lane) {
        if (!live[lane]) continue;
        if (wild[lane]) sanitise(r, lane);
        if (arrived[lane]) arrive(lane);
        else if (stuck[lane] || tiny[lane]) finish(lane, DIVERGED);
        else if (stiff[lane]) finish(lane, STIFF);
        else if (budget[lane] < 0) finish(lane, TOO_MANY_STEPS);
      }
    }
    return next == queue.size;
  }

  // Sweeps the tape backwards. Rows of failed fits are left as they are.
  __attribute__((noinline)) void sweep(const Batch& batch, const Cotangents& bar) {
    V y_bar[N] = {}, rate_bar[N] = {};
    int sweeping = 0;  // fits that have begun and not ended. Failed ones never begin
    const Event *arrival = arrivals.end(), *departure = departures.end();
    for (size_t step = length; step-- > 0;) {
      const Record& r = tape[step];
      if (length > tape.SHORT) tape.prefetch(step - 1);
      // Moving a stop by dt lengthens one interval and shortens the next.
      const auto push = [&](int lane) {
        V sum{};
        for (int i = 0; i < N; ++i) sum += op_scale(y_bar[i], r.end_rate[i]);
        return sum[lane];
      };
      while (arrival != arrivals.begin() && arrival[-1].step == step) {
        const auto [_, fit, stop, lane] = *--arrival;
        if (status[fit] != OK) continue;
        const int64_t row = fit * batch.stops + stop;
        if (stop == batch.stops - 1) {
          load_fit(batch, fit, lane, bar.coefficients + fit * P), ++sweeping;
          for (int i = 0; i < N; ++i) y_bar[i][lane] = rate_bar[i][lane] = 0;
        }
        load(modes, lane, batch.modes + row * M, M);
        for (int i = 0; i < N; ++i) y_bar[i][lane] += bar.states[row * N + i];
        if (stop < batch.stops - 1 && restarts(batch, fit, stop + 1)) bar.times[row] += push(lane);
      }
      if (sweeping && (!SOLO || r.accepted[0]))
        method.step_vjp(p, modes, r, y_bar, rate_bar, p_bar, SOLO ? across_bar : p_bar);
      while (departure != departures.begin() && departure[-1].step == step) {
        const auto [_, fit, stop, lane] = *--departure;
        if (status[fit] != OK) continue;
        if (stop > 0) {
          bar.times[fit * batch.stops + stop - 1] -= push(lane);
          continue;
        }
        finish_sweep(lane, bar.coefficients + fit * P), --sweeping;
        for (int i = 0; i < N; ++i) bar.initial[fit * N + i] = y_bar[i][lane];
      }
    }
  }
};

}  // namespace udeuq
