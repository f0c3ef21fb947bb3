// Room for the intermediate values of a large model, which would overflow the stack.
#pragma once
#include <cstdlib>
#include <new>

#include "simd.h"

namespace udeuq {

// A position in an array of V, in the unit by which the processor scales an index at no cost.
struct Offset {
  uint32_t doubles;
  constexpr Offset(uint32_t position) : doubles(position * LANES) {}
};
INLINE V& at(V* array, Offset x) { return *(V*)((double*)array + x.doubles); }
INLINE V at(const V* array, Offset x) { return *(const V*)((const double*)array + x.doubles); }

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
