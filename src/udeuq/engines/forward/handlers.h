// The entry points that find a solve's derivatives and apply them. `normal.h` has the others.
#pragma once
#include "forward/normal.h"
#include "forward/sensitivities.h"
#include "native/handlers.h"

namespace udeuq {

template <class Model>
struct Linearisation : Solvers<Model, ACROSS_LANES, Sensitivities> {
  List<int64_t> fits;
};

// Arguments and options are those of `forward`. Results: states, status, slopes.
template <class Model>
void linearise(XLA_FFI_CallFrame* frame) {
  const Batch batch = Call(frame).batch;
  double *states = Buffer<>(frame->rets.rets[0]).data, *slopes = Buffer<>(frame->rets.rets[2]).data;
  int32_t* status = Buffer<int32_t>(frame->rets.rets[1]).data;
  Borrowed<Linearisation<Model>> work;
  explicit_then_implicit(batch, work->fits, [&](bool implicit) -> Queue& {
    Queue& solver = work->of(implicit);
    solver.schedule(batch, work->fits);
    for (bool done = false; !done;) {
      done = work->solve()(solver, implicit, batch, true, states);
      if (implicit) work->second.carry(batch, slopes);
      else work->first.carry(batch, slopes);
    }
    for (int64_t fit : work->fits) status[fit] = solver.status[fit];
    return solver;
  });
  const int64_t size = batch.stops * Model::STATES, columns = Model::COEFFICIENTS + Model::STATES;
  for (int64_t fit = 0; fit < batch.fits; ++fit) {
    if (status[fit] == OK) continue;
    fill(states + fit * size, size, NOT_A_NUMBER);
    slopes[fit * columns * size] = NOT_A_NUMBER;  // which tells `push` to read no more
  }
}

// The parts of some buffers whose leading axes broadcast, in the order of the result's.
class Broadcast {
  static constexpr int MOST = 5;
  struct Axis {
    int64_t length, index, steps[MOST];
  };
  List<Axis> axes;

 public:
  const double* parts[MOST] = {};

  Broadcast(const XLA_FFI_Args& args, const XLA_FFI_Buffer& result, int64_t leading) {
    axes.resize(leading);
    for (int64_t axis = 0; axis < leading; ++axis) axes[axis].length = result.dims[axis];
    for (int64_t i = 0; i < args.size; ++i) {
      const auto& buffer = *static_cast<XLA_FFI_Buffer*>(args.args[i]);
      parts[i] = static_cast<const double*>(buffer.data);
      for (int64_t axis = buffer.rank, step = 1; axis--; step *= buffer.dims[axis])
        if (axis < leading && buffer.dims[axis] > 1) axes[axis].steps[i] = step;
    }
  }

  INLINE void next() {
    for (Axis* axis = axes.end(); axis != axes.begin();) {
      const bool wraps = ++(--axis)->index == axis->length;
      const int64_t move = wraps ? 1 - axis->length : 1;
      UNROLL for (int i = 0; i < MOST; ++i) parts[i] += move * axis->steps[i];
      if (!wraps) return;
      axis->index = 0;
    }
  }
};

// Arguments: slopes[..., column, stop, state], the tangents of the coefficients and of the initial
// states, and any doses with their tangent. Result: the tangent [..., stop, state] of the states.
// Nearly all of a tangent is zero, which a general product would not know.
template <class Model>
void push(XLA_FFI_CallFrame* frame) {
  constexpr int N = Model::STATES, P = Model::COEFFICIENTS;
  const auto& shape = *static_cast<XLA_FFI_Buffer*>(frame->rets.rets[0]);
  const Buffer<> result(frame->rets.rets[0]);
  const int64_t stops = shape.dims[shape.rank - 2], size = stops * N;
  Broadcast at(frame->args, shape, shape.rank - 2);
  for (double* sum = result.data; sum != result.data + result.size; sum += size, at.next()) {
    const auto [slopes, of_coefficients, of_initial, doses, of_doses] = at.parts;
    if (*slopes != *slopes) {
      std::memset(sum, 0xff, size * sizeof(double));  // NaN
      continue;
    }
    std::memset(sum, 0, size * sizeof(double));
    double start[N];  // the tangent after the last dose, less the coefficients' share
    UNROLL for (int i = 0; i < N; ++i) start[i] = of_initial[i];
    if (doses && (!is_zero(start, N) || !is_zero(of_doses, stops * (N + 1)))) {
      for (int64_t stop = 0; stop < stops; ++stop) {
        const double* by_start = slopes + P * size + stop * N;
        double now[N] = {};
        for (int j = 0; j < N; ++j)
          if (start[j] != 0)
            UNROLL for (int i = 0; i < N; ++i) now[i] += start[j] * by_start[j * size + i];
        UNROLL for (int i = 0; i < N; ++i) sum[stop * N + i] = now[i];
        if (doses[stop * (N + 1)] != 0)
          UNROLL for (int i = 0; i < N; ++i) start[i] = now[i] + of_doses[stop * (N + 1) + 1 + i];
      }
    } else {
      for (int j = 0; j < N; ++j)
        if (start[j] != 0) add_scaled(sum, start[j], slopes + (P + j) * size, size);
    }
    for (int first = 0; first < P; first += LANES) {
      if (first + LANES <= P && !any(unaligned(of_coefficients + first) != 0)) continue;
      for (int c = first; c < first + LANES && c < P; ++c)
        if (of_coefficients[c] != 0) add_scaled(sum, of_coefficients[c], slopes + c * size, size);
    }
  }
}

}  // namespace udeuq
