// A vector of one lane, which is what a GPU's thread computes with. It behaves as GCC's vector types
// do, so that the native engine's headers compile unchanged. Without nvcc, this is host code.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>

#define LANES 1
#define EACH_LANE for (int lane = 0; lane < LANES; ++lane)
#ifdef __CUDACC__
#define DEVICE __device__
#define INLINE __device__ __forceinline__
#define KERNEL __global__ __launch_bounds__(32, 1)
#else
#define DEVICE
#define INLINE inline
#define KERNEL
#endif

// An array stays in registers only if every loop over it is unrolled. A large model's cannot.
#if !defined(__CUDACC__)
#define UNROLL
#define UNROLL_SMALL
#elif SMALL
#define UNROLL _Pragma("unroll")
#define UNROLL_SMALL _Pragma("unroll")
#else
#define UNROLL _Pragma("unroll 8")
#define UNROLL_SMALL _Pragma("unroll 1")
#endif

namespace udeuq {

constexpr double INF = __builtin_inf();
constexpr double NOT_A_NUMBER = __builtin_nan("");

template <class T>
struct Lane {
  using Value = T;
  T x;
  Lane() = default;
  INLINE Lane(T value) : x(value) {}
  // A cast between vector types keeps the bits.
  template <class U>
  INLINE explicit Lane(Lane<U> other) {
    static_assert(sizeof(U) == sizeof(T));
    memcpy(&x, &other.x, sizeof x);
  }
  INLINE T& operator[](int) { return x; }
  INLINE T operator[](int) const { return x; }
  friend INLINE Lane operator-(Lane a) { return -a.x; }
  friend INLINE Lane operator~(Lane a) { return ~a.x; }

#define ARITHMETIC(op)                                                \
  friend INLINE Lane operator op(Lane a, Lane b) { return a.x op b.x; } \
  friend INLINE Lane& operator op##=(Lane& a, Lane b) { return a = a op b; }
  ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
  ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(<<) ARITHMETIC(>>)
#define COMPARISON(op) \
  friend INLINE Lane<int> operator op(Lane a, Lane b) { return -int(a.x op b.x); }
  COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=) COMPARISON(==) COMPARISON(!=)
};
using Mask = Lane<int>;

template <class To, class T>
INLINE To convert(Lane<T> from) {
  return static_cast<typename To::Value>(from.x);
}

// Device code cannot index a class's constant array, so `source.py` has it index a copy.
template <class Array>
struct Copy {
  Array items;
};
template <class T>
constexpr void assign(T& to, const T& from) { to = from; }
template <class T, size_t SIZE>
constexpr void assign(T (&to)[SIZE], const T (&from)[SIZE]) {
  for (size_t i = 0; i < SIZE; ++i) assign(to[i], from[i]);
}
template <class Array>
constexpr Copy<Array> copy_of(const Array& from) {
  Copy<Array> copy{};
  assign(copy.items, from);
  return copy;
}
template <auto& ARRAY>
DEVICE constexpr decltype(copy_of(ARRAY)) mirror = copy_of(ARRAY);
#ifdef __CUDA_ARCH__
#define CONSTANT(array) mirror<array>.items
#else
#define CONSTANT(array) array
#endif

}  // namespace udeuq
