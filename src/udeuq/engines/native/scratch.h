// Room for the intermediate values of a large model, which would overflow the stack.
#pragma once
#include <cstdlib>
#include <new>

#include "simd.h"

namespace udeuq {

// Valid until this thread asks again.
inline V* scratch(size_t count) {
  static thread_local struct Room {
    V* data = nullptr;
    size_t size = 0;
    ~Room() { std::free(data); }
  } room;
  if (count > room.size) {
    std::free(room.data);
    room.size = 0, room.data = static_cast<V*>(std::aligned_alloc(sizeof(V), count * sizeof(V)));
    if (!room.data) throw std::bad_alloc();
    room.size = count;
  }
  return room.data;
}

}  // namespace udeuq
