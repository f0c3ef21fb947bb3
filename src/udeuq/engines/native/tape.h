// The records of a solve. A long tape does not fit in the cache, so reaching it costs as much as
// the arithmetic unless its pages are large and it is fetched ahead.
#pragma once
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "simd.h"

namespace udeuq {

// A growing array of plain data. The standard containers and algorithms would take a third of the
// time that a kernel takes to compile.
template <class T>
class List {
  T* items = nullptr;
  size_t capacity = 0;

  __attribute__((noinline)) void reserve(size_t count) {
    if (count <= capacity) return;
    void* grown = std::realloc(items, 2 * count * sizeof(T));
    if (!grown) throw std::bad_alloc();
    items = static_cast<T*>(grown), capacity = 2 * count;
  }

 public:
  size_t size = 0;  // may be lowered
  List() = default;
  List(const List&) = delete;
  ~List() { std::free(items); }
  T* begin() const { return items; }
  T* end() const { return items + size; }
  T& operator[](size_t i) const { return items[i]; }

  // New items are zero.
  __attribute__((noinline)) void resize(size_t count) {
    reserve(count);
    if (count > size) std::memset(end(), 0, (count - size) * sizeof(T));
    size = count;
  }

  void append(const T* more, size_t count) {
    reserve(size + count);
    std::memcpy(end(), more, count * sizeof(T));
    size += count;
  }

  void push(const T& item) {
    if (size == capacity) reserve(size + 1);
    items[size++] = item;
  }
};

template <class T>
void fill(T* first, int64_t count, T value) {
  UNROLL for (int64_t i = 0; i < count; ++i) first[i] = value;
}

template <class Record>
class Tape {
  static constexpr size_t HUGE_PAGE = 2 << 20;
  static constexpr size_t BLOCK_BYTES = (sizeof(Record) / HUGE_PAGE + 1) * HUGE_PAGE;
  static constexpr size_t BLOCK = BLOCK_BYTES / sizeof(Record);
  List<Record*> blocks;

 public:
  ~Tape() {
    for (Record* block : blocks) std::free(block);
  }

  INLINE Record& operator[](size_t step) {
    if (step / BLOCK == blocks.size) {
      void* block = std::aligned_alloc(HUGE_PAGE, BLOCK_BYTES);
      if (!block) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
      madvise(block, BLOCK_BYTES, MADV_HUGEPAGE);
#endif
      blocks.push(static_cast<Record*>(block));
    }
    return blocks[step / BLOCK][step % BLOCK];
  }

  // A short tape stays in the last cache, and there asking ahead costs more than it gains.
  static constexpr size_t SHORT = (4 << 20) / sizeof(Record);

  INLINE void prefetch(size_t step) const {
    if (step / BLOCK >= blocks.size) return;
    const char* bytes = reinterpret_cast<const char*>(&blocks[step / BLOCK][step % BLOCK]);
    for (size_t line = 0; line < (sizeof(Record) < 16384 ? sizeof(Record) : 16384); line += 64)
      __builtin_prefetch(bytes + line, 0, 2);
  }
};

}  // namespace udeuq
