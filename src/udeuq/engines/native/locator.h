// The solver for a model with surfaces, which `model/surfaces.py` describes. `engines/locator.py`
// does the same in JAX.
//
// A step that crosses a surface is taken again, shorter, until it ends just beyond. So a crossing is
// as accurate as the method, and on the tape it is only some more rejected steps. The reverse sweep
// moves its time as it does a stop's, and passes that on to the margin whose zero it is.
#pragma once
#include "crossing.h"
#include "solver.h"

namespace udeuq {

template <class Model, class Method>
class Locator : public Solver<Model, Method> {
  using Base = Solver<Model, Method>;
  using Record = typename Method::Record;
  using Base::load, Base::restarts, Base::tape, Base::length, Base::method;
  using Base::p, Base::p_bar, Base::across_bar, Base::modes, Base::queue, Base::next;
  static constexpr int N = Base::N, P = Base::P, M = Base::M, LAST = Base::LAST;
  static constexpr int OWN = Model::OWN, S = Model::SURFACES, SEEN = OWN, CONTACT = OWN + S;
  static constexpr bool SOLO = Method::SOLO;
  // Of rounds at one time, and of crossings in a row that are next to no time apart.
  static constexpr int PATIENCE = 100 + 4 * (N - OWN);

  enum Kind { START, ARRIVAL, SWITCH, CROSSING, JUMP, DEPARTURE };
  // What happened to a lane just before the tape's record `step`.
  struct Note {
    size_t step, saved;  // where its time and states are, for a crossing or a jump
    int64_t fit, index;  // of the stop, or of the surface crossed
    int lane;
    Kind kind;
  };
  List<Note> notes;
  List<double> saved;

  // Reads the margins along the cubic through the step's ends.
  INLINE Verdict judge(const Record& r, V reached, const V* y, const V* rate, const V* margin,
                       Mask live, const Tolerances& tolerances, V faint, V* after, V* gap,
                       Mask* beyond) const {
    V probes[PROBES][S], size[S], at[N];
    for (int i = OWN; i < N; ++i) at[i] = y[i];
    for (int k = 0; k < PROBES; ++k) {
      const double x = PROBE[k], rise = x * x * (3 - 2 * x), both = x * (1 - x);
      for (int i = 0; i < OWN; ++i) {
        const V end = r.y[LAST][i], bow = (1 - x) * rate[i] - x * r.end_rate[i];
        at[i] = x == 1 ? end : y[i] + rise * (end - y[i]) + both * r.h * bow;
      }
      Model::watch(p, modes, x == 1 ? reached : r.t + x * r.h, at, probes[k], gap, size);
    }
    Verdict verdict;
    for (int j = 0; j < S; ++j) {
      const V own[PROBES] = {probes[0][j], probes[1][j], probes[2][j], probes[3][j]};
      const V noise = tolerances.atol + tolerances.rtol * size[j];
      beyond[j] = verdict.add(margin[j], own, noise, faint, live);
      after[j] = own[PROBES - 1];
    }
    return verdict;
  }

 public:
  using Base::status;

  __attribute__((noinline)) bool solve(const Batch& batch, bool taped, double* states) {
    V y[N] = {}, rate[N] = {}, perron[N] = {}, error[N], margin[S] = {};
    V t{}, h{}, target{}, end{}, budget{}, first{}, shortest{}, strain{};
    // While a crossing is sought: the step to try, a time known to be past it, and the slack, which
    // grows so that the search ends even where rounding hides the zero.
    V cut = all(INF), wall{}, slack{};
    Mask live{}, restart{};
    int64_t fit[LANES], stop[LANES], crossings[LANES], hurried[LANES];
    double latest[LANES];
    const double price = 150 + 4 * batch.stops, patient = 0x1p-16;
    length = notes.size = saved.size = 0;

    const auto note = [&](int lane, Kind kind, int64_t index) {
      if (!taped) return;
      notes.push({length, saved.size, fit[lane], index, lane, kind});
      if (kind != CROSSING && kind != JUMP) return;
      saved.push(t[lane]);
      for (int i = 0; i < N; ++i) saved.push(y[i][lane]);
    };
    // Takes sides and fires events until nothing moves, and then has the rates evaluated afresh.
    const auto settle = [&](int lane) {
      for (int round = 0;; ++round) {
        if (round == PATIENCE) return CHATTERING;
        V updated[N];
        Model::update(p, modes, t, y, updated);
        int moved = 0;
        while (moved < N && updated[moved][lane] == y[moved][lane]) ++moved;
        if (moved == N) break;
        // Whatever fires also changes a trigger's memory, even if it leaves the states as they are.
        bool fired = false;
        for (int i = OWN + 3 * S; i < N; ++i) fired |= updated[i][lane] > y[i][lane];
        if (fired) note(lane, JUMP, 0);
        for (int i = 0; i < N; ++i)
          if (!__builtin_isfinite(y[i][lane] = updated[i][lane])) return DIVERGED;
      }
      for (int i = 0; i < N; ++i) rate[i][lane] = 0;
      restart[lane] = -1, cut[lane] = INF, wall[lane] = -INF, slack[lane] = patient;
      if (batch.forced && h[lane] > first[lane]) h[lane] = first[lane];
      note(lane, DEPARTURE, 0);
      return OK;
    };
    const auto enter = [&](int lane) {
      load(modes, lane, batch.modes + (fit[lane] * batch.stops + stop[lane]) * M, M);
      note(lane, stop[lane] ? SWITCH : START, stop[lane]);
      return settle(lane);
    };
    const auto refill = [&](int lane) {
      live[lane] = 0;
      while (next < queue.size && length * sizeof(Record) < Base::TAPE_BYTES) {
        const int64_t f = fit[lane] = queue[next++].fit;
        const double *coefficients = batch.coefficients + f * P, *initial = batch.initial + f * N;
        const double* times = batch.times + f * batch.stops;
        status[f] = DIVERGED;
        if (has_nan(coefficients + Model::FRAGILE, P - Model::FRAGILE) || has_nan(initial, N) ||
            has_nan(times, batch.stops))
          continue;
        this->load_fit(batch, f, lane);
        load(y, lane, initial, N);
        for (int i = 0; i < N; ++i) perron[i][lane] = 1;
        latest[lane] = t[lane] = target[lane] = times[0], end[lane] = times[batch.stops - 1];
        stop[lane] = crossings[lane] = hurried[lane] = 0, strain[lane] = 0;
        const double share = 1e-3 * (end[lane] - t[lane]), least = 1e-10 * end[lane];
        const double step = share < least ? least : share;
        h[lane] = first[lane] = step < batch.longest ? step : batch.longest;
        shortest[lane] = 1e-30 * h[lane];
        budget[lane] = batch.max_steps + 2 * batch.stops;
        if ((status[f] = enter(lane)) != OK) continue;
        live[lane] = -1;
        return;
      }
    };
    const auto finish = [&](int lane, Status outcome) {
      status[fit[lane]] = outcome;
      this->steps_taken[fit[lane]] = batch.max_steps - budget[lane];
      refill(lane);
    };
    const auto arrive = [&](int lane) {
      const int64_t f = fit[lane];
      do {
        note(lane, ARRIVAL, stop[lane]);
        if (states)
          for (int i = 0; i < N; ++i) states[(f * batch.stops + stop[lane]) * N + i] = y[i][lane];
        if (++stop[lane] == batch.stops) return finish(lane, OK);
        target[lane] = batch.times[f * batch.stops + stop[lane]];
        if (restarts(batch, f, stop[lane])) {
          if (const Status outcome = enter(lane)) finish(lane, outcome);
          return;
        }
      } while (target[lane] <= t[lane]);
    };
    const auto cross = [&](int lane) {
      int surface = 0;
      while (!y[CONTACT + surface][lane]) ++surface;
      note(lane, CROSSING, surface);
      const bool soon = t[lane] - latest[lane] <= 1e-7 * t[lane] + 1e-11 * h[lane];
      hurried[lane] = soon ? hurried[lane] + 1 : 0, latest[lane] = t[lane], ++crossings[lane];
      const Status outcome = hurried[lane] == PATIENCE ? CHATTERING : settle(lane);
      if (outcome) finish(lane, outcome);
    };

    for (int lane = 0; lane < Base::FITS; ++lane) refill(lane);
    while (any(live)) {
      Record& r = tape[length];
      length += taped;
      const V left = target - t;
      const Mask seeking = cut < h;
      const Mask lands = (select(seeking, cut, 1.05 * h) >= left) & (~restart | (left <= 0));
      r.t = t;
      const V tried = r.h = select(restart, V{}, select(lands, left, lower(cut, h)));
      const V reached = select(lands, target, t + tried);
      method.step(p, modes, y, rate, r, error, batch.tolerances, live);

      V squared{};
      for (int i = 0; i < OWN; ++i) {
        const V size = upper(op_abs(y[i]), op_abs(r.y[LAST][i]));
        const V scaled = error[i] / (batch.tolerances.atol + batch.tolerances.rtol * size);
        squared += scaled * scaled + 0 * size;  // an infinite state must not pass
      }
      squared = lower(squared * (1.0 / OWN), all(1e300));
      const Mask accurate = squared <= 1, wild = squared > 1e20, moves = accurate & ~restart;

      V after[S], gap[S];
      Mask beyond[S];
      const V faint = select(seeking, V{}, 1e-3 * tried / h);
      const Verdict seen = judge(r, reached, y, rate, margin, live & moves, batch.tolerances, faint,
                                 after, gap, beyond);
      const V within = 1e-13 * (t + h) * upper(slack, all(1));
      const V share = lower(seen.root, seen.doubt);
      const Mask again = moves & ((1 - share) * tried > within);
      const Mask accepted = r.accepted = accurate & ~again, crossed = moves & ~again & seen.crossed;
      r.h = select(accepted, tried, V{});
      for (int i = 0; i < OWN; ++i) {
        y[i] = select(accepted, r.y[LAST][i], y[i]);
        rate[i] = select(accepted, r.end_rate[i], rate[i]);
      }
      for (int j = 0; j < S; ++j) {
        margin[j] = select(accepted, after[j], margin[j]);
        y[SEEN + j] = select(accepted, gap[j], y[SEEN + j]);
        y[CONTACT + j] = truth(crossed & beyond[j]);
      }
      t = select(accepted, reached, t);
      wall = select(again & seen.crossed, reached, wall);
      const Mask short_of = accepted & (t < wall);
      cut = select(short_of, lower(4 * seen.ahead * tried + within, wall - t), all(INF));
      cut = select(again, share * tried + 0.5 * within, cut);
      slack = select(again | short_of, 4 * slack, all(patient));

      V proposed = tried * lower(upper(0.9 * Method::growth(squared), all(0.2)), all(10));
      // A step cut short by a stop or a crossing says little about the next.
      proposed = select(accurate & (tried < h), upper(h, proposed), proposed);
      proposed = lower(select(again | seeking, lower(proposed, h), proposed), all(batch.longest));
      budget -= select(seeking | restart, all(0.125), all(1));
      Mask stiff{};
      if constexpr (Method::EXPLICIT) {  // as in `Solver`
        const V fastest = this->fastest_rate(r, perron);
        proposed = lower(upper(Method::STABLE / fastest, 0.2 * h), proposed);
        const V reach = proposed * fastest;
        const V worth = select(reach > 0.95 * Method::STABLE, all(price), all(6 * price));
        strain = upper(strain + select(reach > 1.5, all(1), all(-1)), V{});
        if (batch.choice == AUTOMATIC)
          stiff = ((strain > 10) & (end - t > worth * proposed)) | ((budget < 0) & (reach > 0.5));
      }
      h = proposed;

      // After a crossing at a stop, the restart arrives there.
      const Mask arrived = accepted & lands & ~crossed, spent = budget < 0;
      const Mask stuck = ~accepted & restart, tiny = h < upper(4e-15 * t, shortest);
      restart = Mask{};
      if (!any(live & (arrived | crossed | wild | tiny | stiff | spent))) continue;
      for (int lane = 0; lane < LANES; ++lane) {
        if (!live[lane]) continue;
        if (wild[lane]) Base::sanitise(r, lane);
        if (arrived[lane]) arrive(lane);
        else if (stuck[lane] || tiny[lane]) finish(lane, DIVERGED);
        else if (stiff[lane]) finish(lane, STIFF);
        else if (spent[lane])
          finish(lane, 10 * crossings[lane] > batch.max_steps ? CHATTERING : TOO_MANY_STEPS);
        else if (crossed[lane]) cross(lane);
      }
    }
    return next == queue.size;
  }

  __attribute__((noinline)) void sweep(const Batch& batch, const Cotangents& bar) {
    V y_bar[N] = {}, rate_bar[N] = {}, t_bar{};  // t_bar is of the time of a lane's present restart
    int sweeping = 0;  // as in `Solver`
    const Note* note = notes.end();
    for (size_t step = length + 1; step-- > 0;) {
      if (step < length && sweeping && (!SOLO || tape[step].accepted[0]))
        method.step_vjp(p, modes, tape[step], y_bar, rate_bar, p_bar, SOLO ? across_bar : p_bar);
      while (note != notes.begin() && note[-1].step == step) {
        const Note& n = *--note;
        if (status[n.fit] != OK) continue;
        const int lane = n.lane;
        const int64_t row = n.fit * batch.stops + n.index;
        const auto along = [&](const V* cotangent, size_t record) {
          V sum{};
          for (int i = 0; i < OWN; ++i) sum += op_scale(cotangent[i], tape[record].end_rate[i]);
          return sum[lane];
        };
        if (n.kind == DEPARTURE) {
          t_bar[lane] = -along(y_bar, step);
        } else if (n.kind == JUMP) {
          const Pulled pulled(*this, n, Model::update_vjp, y_bar);
          for (int i = 0; i < OWN; ++i) y_bar[i][lane] = 0;
          pulled.add(1, lane, y_bar, p_bar);
          t_bar[lane] += pulled.t[lane];
        } else if (n.kind == CROSSING) {
          V seed[S] = {};
          seed[n.index] = all(1);
          const Pulled pulled(*this, n, Model::timing_vjp, seed);
          const double speed = pulled.t[lane] + along(pulled.y, step - 1);
          const double delay = t_bar[lane] + along(y_bar, step - 1);
          if (delay && __builtin_isfinite(1 / speed)) pulled.add(-delay / speed, lane, y_bar, p_bar);
        } else if (n.kind == SWITCH) {
          bar.times[row - 1] += t_bar[lane];
        } else if (n.kind == ARRIVAL) {
          if (n.index == batch.stops - 1) {
            this->load_fit(batch, n.fit, lane, bar.coefficients + n.fit * P), ++sweeping;
            for (int i = 0; i < N; ++i) y_bar[i][lane] = rate_bar[i][lane] = 0;
          }
          load(modes, lane, batch.modes + row * M, M);
          for (int i = 0; i < OWN; ++i) y_bar[i][lane] += bar.states[row * N + i];
          if (n.index < batch.stops - 1 && restarts(batch, n.fit, n.index + 1))
            bar.times[row] += along(y_bar, step - 1);
        } else {
          this->finish_sweep(lane, bar.coefficients + n.fit * P), --sweeping;
          for (int i = 0; i < N; ++i) bar.initial[n.fit * N + i] = i < OWN ? y_bar[i][lane] : 0;
        }
      }
    }
  }

 private:
  // Cotangents at a note's time and states. They are kept apart, since only one lane's are meant.
  struct Pulled {
    V y[OWN], t, p[Base::SPREAD] = {};

    template <class Adjoint>
    Pulled(const Locator& solver, const Note& note, Adjoint adjoint, const V* seed) {
      V at[N];
      for (int i = 0; i < N; ++i) at[i] = all(solver.saved[note.saved + 1 + i]);
      adjoint(solver.p, solver.modes, all(solver.saved[note.saved]), at, seed, y, &t, p);
    }

    void add(double factor, int lane, V* y_bar, V* p_bar) const {
      for (int i = 0; i < OWN; ++i) y_bar[i][lane] += factor * y[i][lane];
      for (int i = 0; i < Base::SPREAD; ++i) p_bar[i][lane] += factor * p[i][lane];
    }
  };
};

template <class Model, class Method, bool LOCATES>
struct SolverFor {
  using Type = Solver<Model, Method>;
};

template <class Model, class Method>
struct SolverFor<Model, Method, true> {
  using Type = Locator<Model, Method>;
};

}  // namespace udeuq
