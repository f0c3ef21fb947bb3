// The native engine's two entry points.
#pragma once
#include "native/workspace.h"

namespace udeuq {

// The options of a call, and its inputs: coefficients, initial states, stops, modes and any doses.
// `more` arguments follow those.
struct Call {
  Batch batch;
  bool taped;
  // All that the result depends on.
  struct {
    const double* data;
    int64_t size;
  } inputs[6];

  explicit Call(XLA_FFI_CallFrame* frame, int more = 0) {
    const double* options = options_of(frame);
    const Buffer<> p(frame->args.args[0]), y(frame->args.args[1]), times(frame->args.args[2]),
        modes(frame->args.args[3]);
    batch = {read_settings(options, times.last), times.size / times.last, p.data, y.data,
             times.data, modes.data};
    taped = options[TAPE_OPTION];
    inputs[0] = {options, TAPE_OPTION}, inputs[1] = {p.data, p.size}, inputs[2] = {y.data, y.size};
    inputs[3] = {times.data, times.size}, inputs[4] = {modes.data, modes.size};
    inputs[5] = {options, 0};
    if (frame->args.size - more == 4) return;
    const Buffer<> doses(frame->args.args[4]);
    batch.doses = doses.data, inputs[5] = {doses.data, doses.size};
  }

  void keep(List<double>& kept) const {
    for (const auto [data, size] : inputs) kept.append(data, size);
  }

  bool matches(const List<double>& kept) const {
    const double* next = kept.begin();
    for (const auto [data, size] : inputs) {
      if (kept.end() - next < size || std::memcmp(next, data, sizeof(double) * size)) return false;
      next += size;
    }
    return next == kept.end();
  }
};

// Returns a result's entries, each set to `value`.
inline double* filled(void* result, double value) {
  const Buffer<> buffer(result);
  fill(buffer.data, buffer.size, value);
  return buffer.data;
}

// Results: the states at each stop, and the status.
template <class Model>
void forward(XLA_FFI_CallFrame* frame) {
  const Call call(frame);
  double* states = filled(frame->rets.rets[0], NOT_A_NUMBER);
  int32_t* status = Buffer<int32_t>(frame->rets.rets[1]).data;
  Borrowed<Workspace<Model>> work;
  work->taped_inputs.size = 0;
  if (work->solve(call.batch, call.taped, states, status)) call.keep(work->taped_inputs);
}

// The last argument is the cotangent of the states. The results are those of all inputs but the modes.
// It reuses the tape if that is of the very same inputs, and otherwise solves again, so that both
// calls stay pure.
template <class Model>
void backward(XLA_FFI_CallFrame* frame) {
  const Call call(frame, 1);
  void** results = frame->rets.rets;
  const Cotangents bar{Buffer<>(frame->args.args[frame->args.size - 1]).data,
                       filled(results[0], NOT_A_NUMBER), filled(results[1], NOT_A_NUMBER),
                       filled(results[2], 0), call.batch.doses ? filled(results[3], 0) : nullptr};
  Borrowed<Workspace<Model>> work;
  const bool same = call.matches(work->taped_inputs);
  if (!same) work->taped_inputs.size = 0;
  work->pull_back(call.batch, same, bar);
}

}  // namespace udeuq
