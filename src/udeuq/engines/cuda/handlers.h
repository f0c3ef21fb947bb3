// Takes the place of `native/handlers.h`: the same two XLA entry points, which only queue kernels.
#pragma once
#include <pthread.h>

#include <cstdio>

#include "kernels.h"
#include "lone.h"
#include "network.h"
#include "table.h"
#include "xla/ffi/api/c_api.h"

#ifndef TAPE_BYTES
#define TAPE_BYTES (int64_t(1) << 32)
#endif
// The steps that a tape holds. A batch that would leave it fewer than the least goes in parts.
#ifndef LEAST_STEPS
#define LEAST_STEPS 512
#endif
#define MOST_STEPS 16384

namespace udeuq {
namespace {

// A stream runs its kernels in order, so all its calls can share one set of tapes.
struct Workspace {
  Stream stream;
  Workspace* next;
  Reserve memory;
  int64_t most_bytes;  // of the tapes; 0 until the first are wanted
  // What the tapes were last used for.
  Settings settings;
  int64_t fits;
};
Workspace* workspaces = nullptr;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

Workspace& workspace_of(XLA_FFI_CallFrame* frame) {
  Stream stream = nullptr;
#ifdef __CUDACC__
  XLA_FFI_Stream_Get_Args args{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame->ctx, nullptr};
  if (frame->api->XLA_FFI_Stream_Get(&args)) throw Failure{"XLA gave no stream"};
  stream = static_cast<Stream>(args.stream);
#endif
  for (Workspace* each = workspaces; each; each = each->next)
    if (each->stream == stream) return *each;
  return *(workspaces = new Workspace{stream, workspaces, {}, 0, {}, 0});
}

template <class T = double>
T* data(void* buffer) {
  return static_cast<T*>(static_cast<XLA_FFI_Buffer*>(buffer)->data);
}

// Calls `use(part, reuse, order, stream)` for each part of the call's batch.
template <class Model, class Use>
void in_parts(XLA_FFI_CallFrame* frame, int arguments, int results, Use use) {
  const auto* array = static_cast<XLA_FFI_Array*>(frame->attrs.attrs[0]);
  if (frame->args.size != arguments || frame->rets.size != results || array->size != 7)
    throw Failure{"it does not know this kind of call"};
  const double* options = static_cast<double*>(array->data);
  void** args = frame->args.args;
  const auto* times = static_cast<XLA_FFI_Buffer*>(args[2]);
  int64_t fits = 1;
  for (int64_t axis = 0; axis < times->rank - 1; ++axis) fits *= times->dims[axis];
  const int64_t stops = times->dims[times->rank - 1];
  if (!fits) return;
  Batch<Model> part{{{options[0], options[1]}, options[2], options[5], Choice(int(options[3])),
                     options[4] != 0, stops},
                    {data(args[0]), data(args[1]), data(args[2]), data(args[3])}, 0, fits};
  Workspace& work = workspace_of(frame);
  if (!options[6]) return use(part, false, nullptr, work.stream);

  if (!work.most_bytes) work.most_bytes = std::min<int64_t>(TAPE_BYTES, free_bytes() / 2);
  const int64_t entries = work.most_bytes / (sizeof(double) * ENTRY<Model>);
  if (entries < LEAST_STEPS) throw Failure{"out of memory"};
  const int64_t parts = (fits - 1) / (entries / LEAST_STEPS) + 1, width = (fits - 1) / parts + 1;
  const int64_t inputs = Model::COEFFICIENTS + Model::STATES + stops * (1 + Model::MODES);
  part.capacity = entries / width < MOST_STEPS ? entries / width : MOST_STEPS;
  const int64_t tape = part.capacity * ENTRY<Model>;
  const bool reuse = parts == 1 && work.fits == fits &&
                     !std::memcmp(&work.settings, &part.settings, sizeof(Settings));
  work.fits = 0;
  const size_t each = sizeof(double) * (tape + inputs) + sizeof(Note) + sizeof(int);
  part.tapes = static_cast<double*>(work.memory.at_least(width * each + CLASSES * sizeof(int)));
  part.inputs = part.tapes + width * tape;
  part.notes = reinterpret_cast<Note*>(part.inputs + width * inputs);
  int* order = reinterpret_cast<int*>(part.notes + width);
  for (; part.first < fits; part.first += width) {
    part.fits = fits - part.first < width ? fits - part.first : width;
    part.order = reuse ? order : nullptr;
    use(part, reuse, order, work.stream);
  }
  work.settings = part.settings, work.fits = fits;
}

template <class Model>
void forward(XLA_FFI_CallFrame* frame) {
  void** results = frame->rets.rets;
  in_parts<Model>(frame, 4, 2, [&](Batch<Model> part, bool, int* order, Stream stream) {
    const Solve<Model> solve{part, data(results[0]), data<int32_t>(results[1]), false};
    launch(solve, part.fits, stream);
    if (order) sort(part.notes, order, part.fits, stream);
  });
}

// A fit's tape is reused if it is of the very same inputs, so both calls stay pure.
template <class Model>
void backward(XLA_FFI_CallFrame* frame) {
  void** results = frame->rets.rets;
  if constexpr (Model::ADJOINT)
    in_parts<Model>(frame, 5, 3, [&](Batch<Model> part, bool reuse, int* order, Stream stream) {
      const Cotangents bar{data(frame->args.args[4]), data(results[0]), data(results[1]),
                           data(results[2])};
      launch(Solve<Model>{part, nullptr, nullptr, reuse}, part.fits, stream);
      if (!reuse) sort(part.notes, order, part.fits, stream);
      part.order = order;
      launch(Sweep<Model, false>{part, bar}, part.fits, stream);
      if constexpr (COSTLY<Model>) launch(Pull<Model>{part, bar.coefficients}, part.fits, stream);
      launch(Sweep<Model, true>{part, bar}, part.fits, stream);
    });
  else throw Failure{"a model with no free values has no gradient"};
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*queue)(XLA_FFI_CallFrame*)) {
  // XLA first calls a handler only to ask which version of the interface it was built for.
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    auto* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                             XLA_FFI_API_MINOR};
    metadata->traits = 0;
    metadata->state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
    return nullptr;
  }
  char message[256] = "";
  pthread_mutex_lock(&lock);
  try {
    queue(frame);
  } catch (const Failure& failure) {
    std::snprintf(message, sizeof message,
                  "The cuda engine failed: %s. Lower ensemble.starts_per_shard, free the GPU, or set "
                  "solver.engine to native.",
                  failure.message);
  }
  pthread_mutex_unlock(&lock);
  XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message,
                                  XLA_FFI_Error_Code_INTERNAL};
  return *message ? frame->api->XLA_FFI_Error_Create(&error) : nullptr;
}

}  // namespace
}  // namespace udeuq

// Frees the tapes, once the kernels that use them have ended.
extern "C" __attribute__((visibility("default"))) void udeuq_release() {
  pthread_mutex_lock(&udeuq::lock);
  for (udeuq::Workspace* each = udeuq::workspaces; each; each = each->next) try {
      each->fits = each->most_bytes = 0;
      each->memory.clear();
    } catch (const udeuq::Failure&) {  // the call that caused it has reported it
    }
  pthread_mutex_unlock(&udeuq::lock);
}

#define EXPORT_HANDLER(name, Model)                                             \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* udeuq_##name( \
      XLA_FFI_CallFrame* frame) {                                               \
    return udeuq::handle(frame, udeuq::name<Model>);                            \
  }
