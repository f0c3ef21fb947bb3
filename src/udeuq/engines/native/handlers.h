// The two XLA entry points. They use XLA's C interface, because its C++ header alone takes
// several times as long to compile as a model does.
#pragma once
#include <pthread.h>

#include "lone.h"
#include "layers.h"
#include "table.h"
#include "workspace.h"
#include "xla/ffi/api/c_api.h"

namespace udeuq {

// Lends a workspace for one call: callers may be on any thread, and on several at once. A thread
// gets the one that it had last if it can, because that holds the tape for its backward call.
template <class Model>
class Loan {
  struct Held {
    Workspace<Model> work;
    pthread_t thread;
    Held* next;
  };
  static inline pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static inline Held* idle = nullptr;
  Held* held;

 public:
  Loan() {
    pthread_mutex_lock(&lock);
    Held** link = &idle;
    while (*link && (*link)->next && !pthread_equal((*link)->thread, pthread_self()))
      link = &(*link)->next;
    if ((held = *link)) *link = held->next;
    pthread_mutex_unlock(&lock);
    if (!held) held = new Held();
  }
  ~Loan() {
    pthread_mutex_lock(&lock);
    held->thread = pthread_self(), held->next = idle, idle = held;
    pthread_mutex_unlock(&lock);
  }
  Workspace<Model>* operator->() { return &held->work; }
};

template <class T = double>
struct Buffer {
  T* data;
  int64_t size = 1, last = 1;
  explicit Buffer(void* raw) {
    const auto* buffer = static_cast<XLA_FFI_Buffer*>(raw);
    data = static_cast<T*>(buffer->data);
    for (int64_t axis = 0; axis < buffer->rank; ++axis) size *= last = buffer->dims[axis];
  }
  void fill(T value) const { udeuq::fill(data, size, value); }
};

// Arguments: coefficients, initial states, stops, modes.
// Options: rtol, atol, max_steps, the choice of method, whether the model is forced, the longest
// step, and whether a backward call will follow.
struct Call {
  Batch batch;
  bool taped;
  // All that the result depends on.
  struct {
    const double* data;
    int64_t size;
  } inputs[5];

  explicit Call(XLA_FFI_CallFrame* frame) {
    const auto* options =
        static_cast<double*>(static_cast<XLA_FFI_Array*>(frame->attrs.attrs[0])->data);
    const Buffer<> p(frame->args.args[0]), y(frame->args.args[1]), times(frame->args.args[2]),
        modes(frame->args.args[3]);
    batch = {times.size / times.last,  times.last, p.data,  y.data, times.data, modes.data,
             {options[0], options[1]}, options[2], Choice(int(options[3])), options[4] != 0,
             options[5]};
    taped = options[6];
    inputs[0] = {options, 6}, inputs[1] = {p.data, p.size}, inputs[2] = {y.data, y.size};
    inputs[3] = {times.data, times.size}, inputs[4] = {modes.data, modes.size};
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

template <class Model>
void forward(XLA_FFI_CallFrame* frame) {
  const Call call(frame);
  const Buffer<> states(frame->rets.rets[0]);
  states.fill(NOT_A_NUMBER);
  Loan<Model> work;
  work->taped_inputs.size = 0;
  int32_t* status = Buffer<int32_t>(frame->rets.rets[1]).data;
  if (work->solve(call.batch, call.taped, states.data, status)) call.keep(work->taped_inputs);
}

// JAX calls forward and backward separately. Backward reuses the tape if it is of the very same
// inputs, and otherwise solves again, so both stay pure.
template <class Model>
void backward(XLA_FFI_CallFrame* frame) {
  const Call call(frame);
  const Buffer<> states(frame->args.args[4]), p(frame->rets.rets[0]), y(frame->rets.rets[1]),
      times(frame->rets.rets[2]);
  p.fill(NOT_A_NUMBER), y.fill(NOT_A_NUMBER), times.fill(0);
  Loan<Model> work;
  const bool same = call.matches(work->taped_inputs);
  if (!same) work->taped_inputs.size = 0;
  // A model with no free values is never differentiated, and compiles faster without its adjoint.
  if constexpr (Model::ADJOINT)
    work->pull_back(call.batch, same, {states.data, p.data, y.data, times.data});
}

inline XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*run)(XLA_FFI_CallFrame*)) {
  // XLA first calls a handler only to ask which version of the interface it was built for.
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    auto* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                             XLA_FFI_API_MINOR};
    metadata->traits = 0;
    metadata->state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
    return nullptr;
  }
  try {
    run(frame);
    return nullptr;
  } catch (const std::bad_alloc&) {
    XLA_FFI_Error_Create_Args error{
        XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
        "Out of memory for the solver's tape. Lower solver.max_steps, or ask for more memory.",
        XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
    return frame->api->XLA_FFI_Error_Create(&error);
  }
}

}  // namespace udeuq

#define EXPORT_HANDLER(name, Model)                                             \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* udeuq_##name( \
      XLA_FFI_CallFrame* frame) {                                               \
    return udeuq::handle(frame, udeuq::name<Model>);                            \
  }
