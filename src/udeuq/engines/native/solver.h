// Adaptive solving of a batch, one fit per lane. Start reading at `solve`.
//
// Each lane has its own time and step size, and takes the next fit as soon as it finishes one. The
// tape holds whole vectors, and a list of notes says which fit was where. `adjoint.h` reads both
// backwards, and `forward/sensitivities.h` forwards.
//
// With REPLAYS the tape holds only the last stretch of steps, however long one fit is. The solver's
// state is kept at the start of each stretch, and `rewind` takes the stretch again from there.
#pragma once
#include "native/locator.h"
#include "native/tape.h"

namespace udeuq {

// What happened to a lane just before the tape's record `step`. A START, SWITCH or CROSSING is
// followed by any JUMPs of the state, and then by a DEPARTURE.
struct Note {
  enum Kind { START, ARRIVAL, SWITCH, CROSSING, JUMP, DEPARTURE };
  size_t step, saved;  // where its time and states are, for a crossing or a jump
  int64_t fit, index;  // of the stop, or of the surface crossed
  int lane;
  Kind kind;
};

template <class Model, class Method>
class Solver : public Queue {
 protected:
  static constexpr bool REPLAYS = Model::STATES > 64;  // one such fit alone can outgrow the tape
  using Record = typename Method::Record;
  using Now = Progress<Model, Method>;
  static constexpr int N = Model::STATES, P = Model::COEFFICIENTS, M = Model::MODES;
  static constexpr int LAST = Method::STAGES - 1;
  static constexpr bool SINGLE_FIT = Method::SINGLE_FIT, LOCATES = Model::SURFACES > 0;
  static constexpr int FITS = SINGLE_FIT ? 1 : LANES;  // at a time
  static constexpr size_t TAPE_BYTES = 96 << 20;
  // From this tolerance up, float32's error in a slope is lost in the method's own.
  static constexpr double FLOAT32_RTOL = 1e-6;
  static constexpr size_t STRETCH = TAPE_BYTES / sizeof(Record) + 1;  // in steps

  Method method;
  Locator<Model, Method> locator;
  Tape<Record, REPLAYS ? STRETCH + 1 : 0> tape;
  size_t length = 0;  // of the tape
  List<Note> notes;
  List<double> saved;
  // A single fit has some coefficients in every lane, and its packed networks after those.
  static constexpr int VECTORS = SINGLE_FIT ? Model::BROADCAST : P;
  V p[VECTORS + SINGLE_FIT * (sizeof(typename Model::Networks) / sizeof(V) + 1)] = {};
  V modes[M] = {};

  static void load(V* target, int lane, const double* row, int count) {
    for (int i = 0; i < count; ++i) {
      if (SINGLE_FIT) target[i] = all(row[i]);
      else target[i][lane] = row[i];
    }
  }

  // Loads a fit's coefficients for a solve, or for a reverse sweep if `gradient` is given.
  void load_fit(const Batch& batch, int64_t fit, int lane, double* gradient = nullptr) {
    const double* row = batch.coefficients + fit * P;
    load(p, lane, row, VECTORS);
    if constexpr (SINGLE_FIT) {
      // The implicit method's adjoint evaluates the rates, and takes differences of large slopes.
      const bool use_float32 = Method::EXPLICIT && batch.tolerances.rtol >= FLOAT32_RTOL;
      Model::pack(p, row, gradient, !gradient || !Method::EXPLICIT, use_float32);
    }
  }

 private:
  // All that a step reads, apart from the solver's progress.
  struct Context {
    Locator<Model, Method> locator;
    size_t length, next;
    V p[sizeof(Solver::p) / sizeof(V)], modes[M];
  };
  struct Checkpoint {
    Now now;
    Context context;
  };
  List<Checkpoint> checkpoints;
  Batch replayed;     // which the checkpoints refer to, since it outlasts a call
  size_t oldest = 0;  // of the records that the tape still holds
  // A replay must round as the first pass did, so it runs the very code that `solve` ran.
  void (Solver::*stretch)(Now&, bool, size_t);

  void keep(Context& to) const {
    to.locator = locator, to.length = length, to.next = next;
    copy_bytes(to.p, p, sizeof(p)), copy_bytes(to.modes, modes, sizeof(modes));
  }

  void restore(const Context& from) {
    locator = from.locator, length = from.length, next = from.next;
    copy_bytes(p, from.p, sizeof(p)), copy_bytes(modes, from.modes, sizeof(modes));
  }

  INLINE void note(const Now& now, int lane, Note::Kind kind, int64_t index = 0) {
    if (!now.taped) return;
    notes.push({length, saved.size, now.fit[lane], index, lane, kind});
    if (kind != Note::CROSSING && kind != Note::JUMP) return;
    saved.push(now.t[lane]);
    for (int i = 0; i < N; ++i) saved.push(now.y[i][lane]);
  }

  // Fires any events, and has the lane's next step evaluate the rates afresh.
  Status restart(Now& now, int lane) {
    if constexpr (LOCATES) {
      const auto on_jump = [&] { note(now, lane, Note::JUMP); };
      if (const Status failure = locator.settle(now, lane, p, modes, on_jump)) return failure;
    }
    for (int i = 0; i < N; ++i) now.rate[i][lane] = 0;
    now.restarts[lane] = -1;
    now.control.restart(lane);
    note(now, lane, Note::DEPARTURE);
    return OK;
  }

  // Restarts with the modes that hold up to the lane's next stop.
  Status switch_modes(Now& now, int lane) {
    load(modes, lane, now.batch.modes + now.row(lane) * M, M);
    note(now, lane, now.stop[lane] ? Note::SWITCH : Note::START, now.stop[lane]);
    return restart(now, lane);
  }

  // Tells the controller of the segment from the stop `from`, whose dose if any has been `given`.
  void begin_segment(Now& now, int lane, int64_t from, bool given) {
    const Batch& batch = now.batch;
    const int64_t first = now.fit[lane] * batch.stops;
    int64_t to = from + given;
    while (to < batch.stops - 1 && !batch.dose<N>(first + to)) ++to;
    now.control.begin_segment(lane, batch.times[first + from], batch.times[first + to],
                              to - from + 1);
  }

  // Adds a dose to the states, on leaving the stop before the lane's next one.
  void give(Now& now, int lane, const double* dose) {
    for (int i = 0; i < N; ++i) {
      if (SINGLE_FIT) now.y[i] += dose[i];
      else now.y[i][lane] += dose[i];
    }
    steps_taken[now.fit[lane]] += now.control.spent(lane);
    begin_segment(now, lane, now.stop[lane] - 1, true);
  }

  // Gives the lane the next fit in the queue, unless the tape is full.
  void refill(Now& now, int lane) {
    const Batch& batch = now.batch;
    now.live[lane] = 0;
    const bool room = REPLAYS || length * sizeof(Record) < TAPE_BYTES;
    while (!now.live[lane] && next < queue.size && room) {
      const int64_t fit = now.fit[lane] = queue[next++].fit;
      const double *coefficients = batch.coefficients + fit * P, *initial = batch.initial + fit * N;
      const double* times = batch.times + fit * batch.stops;
      // Callers pad batches with NaN, which must cost nothing.
      if (has_nan(coefficients + Model::MAY_BE_NAN, P - Model::MAY_BE_NAN) || has_nan(initial, N) ||
          has_nan(times, batch.stops)) {
        status[fit] = DIVERGED;
        continue;
      }
      load_fit(batch, fit, lane);
      load(now.y, lane, initial, N);
      now.t[lane] = now.target[lane] = times[0], now.stop[lane] = 0;
      now.control.start(lane, times[0], times[batch.doses ? 0 : batch.stops - 1]);
      if (batch.doses) begin_segment(now, lane, 0, false);
      steps_taken[fit] = 0;
      if constexpr (LOCATES) locator.start(lane, times[0]);
      status[fit] = switch_modes(now, lane);
      now.live[lane] = -(status[fit] == OK);
    }
  }

  void finish(Now& now, int lane, Status outcome) {
    if constexpr (LOCATES)
      if (outcome == TOO_MANY_STEPS && locator.crosses_often(now, lane)) outcome = CHATTERING;
    status[now.fit[lane]] = outcome;
    steps_taken[now.fit[lane]] += now.control.spent(lane);
    refill(now, lane);
  }

  // Writes the states at the stop that the lane has reached, and at any others at the same time.
  INLINE void arrive(Now& now, int lane) {
    const Batch& batch = now.batch;
    int64_t row = now.row(lane);
    do {
      note(now, lane, Note::ARRIVAL, now.stop[lane]);
      if (now.states)
        for (int i = 0; i < N; ++i) now.states[row * N + i] = now.y[i][lane];
      if (++now.stop[lane] == batch.stops) return finish(now, lane, OK);
      const double* dose = batch.dose<N>(row);
      if (dose) give(now, lane, dose);
      now.target[lane] = batch.times[++row];
      if (dose || modes_change<M>(batch.modes + row * M)) {
        if (const Status failure = switch_modes(now, lane)) finish(now, lane, failure);
        return;
      }
    } while (now.target[lane] <= now.t[lane]);
  }

  void cross(Now& now, int lane) {
    note(now, lane, Note::CROSSING, locator.crossed_surface(now, lane));
    const Status outcome = locator.count_crossing(now, lane) ? CHATTERING : restart(now, lane);
    if (outcome) finish(now, lane, outcome);
  }

  // Moves the lanes whose step was accepted to its end.
  static INLINE void advance(Now& now, const Step& step, Record& r) {
    r.accepted = step.accepted, r.h = select(step.accepted, step.h, V{});
    UNROLL for (int i = 0; i < Model::ODE_STATES; ++i) {
      now.y[i] = select(step.accepted, r.y[LAST][i], now.y[i]);
      now.rate[i] = select(step.accepted, r.end_rate[i], now.rate[i]);
    }
    now.t = select(step.accepted & step.lands, now.target, now.t + r.h);
    now.restarts = Mask{};
  }

  // A rejected step gets cotangent zero, but zero times an overflow is NaN.
  static void sanitise(Record& r, int lane) {
    for (V* x = r.y[0]; x != reinterpret_cast<V*>(&r + 1); ++x) {
      if (SINGLE_FIT) *x = all(1);
      else (*x)[lane] = 1;
    }
  }

  // Takes steps until all lanes are idle, or with REPLAYS until the tape is so long.
  INLINE void run(Now& now, bool taped, size_t until) {
    while (any(now.live) && (!REPLAYS || length < until)) {
      Record& r = tape[length];
      if (length > tape.SHORT) tape.prefetch(length + 1);
      length += taped;

      Step step = now.control.propose(now.t, now.target, now.restarts);
      if constexpr (LOCATES) locator.shorten(step, now);
      V error[N];
      r.t = now.t, r.h = step.h;
      method.step(p, modes, now.y, now.rate, r, error, now.batch.tolerances, now.live);
      now.control.judge(step, now.y, r, error);
      if constexpr (LOCATES) locator.judge(step, now, p, modes, r);
      advance(now, step, r);
      now.control.adapt(step, now.t, p, r);

      // After a crossing at a stop, the restart arrives there.
      const Mask arrived = step.accepted & step.lands & ~step.crossed;
      const Mask overflowed = step.error > 1e20;
      if (!any(now.live & (arrived | overflowed | step.crossed | step.fails()))) continue;
      for (int lane = 0; lane < FITS; ++lane) {
        if (!now.live[lane]) continue;
        if (overflowed[lane]) sanitise(r, lane);
        if (arrived[lane]) arrive(now, lane);
        else if (step.fails()[lane]) finish(now, lane, step.status(lane));
        else if constexpr (LOCATES)
          if (step.crossed[lane]) cross(now, lane);
      }
    }
  }

  NOINLINE void run_stretch(Now& now, bool taped, size_t until) { run(now, taped, until); }

  NOINLINE void replay(const Batch& batch, size_t until) {
    const Checkpoint& from = checkpoints[(until - 1) / STRETCH];
    Storage<Context> context;
    List<int32_t> outcomes;
    keep(*context.reserve(1)), outcomes.append(status.data, status.size);
    Now now = from.now;
    replayed = batch, now.taped = false, now.states = nullptr;
    restore(from.context), oldest = length;
    (this->*stretch)(now, true, until);
    restore(*context.data), copy_bytes(status.data, outcomes.data, status.size * sizeof(int32_t));
  }

 protected:
  // Makes sure that the tape holds the record before `step`, and keeps the record `step`.
  INLINE void rewind(const Batch& batch, size_t step) {
    if constexpr (REPLAYS)
      if (step && step <= oldest) replay(batch, step);
  }

 public:
  // Solves until the queue is empty, and returns true, or until the tape is full. States are
  // written up to the stop where a fit fails, if `states` is given.
  NOINLINE bool solve(const Batch& batch, bool taped, double* states) {
    Now now{REPLAYS ? replayed = batch : batch, taped, states};
    length = notes.size = saved.size = checkpoints.size = 0;
    for (int lane = 0; lane < FITS; ++lane) refill(now, lane);
    if constexpr (REPLAYS) {
      stretch = &Solver::run_stretch;
      while (any(now.live)) {
        checkpoints.resize(checkpoints.size + 1);
        keep((new (checkpoints.end() - 1) Checkpoint{now, {}})->context);
        (this->*stretch)(now, taped, length + STRETCH);
      }
      oldest = length > STRETCH ? length - STRETCH - 1 : 0;
    } else run(now, taped, 0);
    return next == queue.size;
  }
};

}  // namespace udeuq
