// Functions of a kernel that are compiled when they are first called, each into a library of its
// own. Most fits need few of them. `parts.py` is the Python side.
#pragma once
#include <pthread.h>

#include "compiler/ffi.h"

namespace udeuq {

// Python finds `name<Model, form>`, or says why it cannot.
struct PartRequest {
  const char* name;
  int form;
  void* function;
  const char* error;
};

inline void* (*answer_request)(void*);

NOINLINE inline void* find_part(PartRequest request) {
  // On the main thread, Python would raise a KeyboardInterrupt inside the callback, and drop it.
  pthread_t thread;
  if (pthread_create(&thread, nullptr, answer_request, &request)) answer_request(&request);
  else pthread_join(thread, nullptr);
  if (!request.function) throw HandlerError{request.error};
  return request.function;
}

// Returns a part. The type of the `Function` tells one name from another.
template <class Function, int FORM>
Function* part(const char* name) {
  static void* known;
  void* function = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
  if (!function) {
    function = find_part({name, FORM});
    __atomic_store_n(&known, function, __ATOMIC_RELEASE);
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace udeuq

EXPORT void udeuq_link(void* (*answer)(void*)) { udeuq::answer_request = answer; }
