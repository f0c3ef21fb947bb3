// Standard normal numbers. They are made in float32, which has twice the lanes, and whose error of
// about 1e-6 is far below any filter's.
#pragma once
#include <vector>

#include "compiler/simd.h"

#define EVERY(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); ++i)

namespace udeuq {

constexpr int FLOAT_LANES = VECTOR_BYTES / 4;
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef float LaneFloats __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t Integers __attribute__((vector_size(VECTOR_BYTES)));

// The output function of SplitMix64 (Steele, Lea and Flood 2014).
template <class T>
INLINE T mix(T z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

constexpr uint64_t GOLDEN = 0x9e3779b97f4a7c15;

// The same for 32 bits, which processors multiply in all lanes at once. The constants are those of
// Wellons's `lowbias32`.
INLINE Words mix_words(Words z) {
  z = (z ^ (z >> 16)) * 0x7feb352d;
  z = (z ^ (z >> 15)) * 0x846ca68b;
  return z ^ (z >> 16);
}

#if VECTOR_BYTES == 32 && defined(__AVX__)
INLINE bool any_word(Integers test) { return __builtin_ia32_movmskps256((Floats)test); }
INLINE V widen(LaneFloats x) { return __builtin_ia32_cvtps2pd256(x); }  // GCC would go by halves
#else
INLINE bool any_word(Integers test) { return any((Mask)test != 0); }
INLINE V widen(LaneFloats x) { return CONVERT(x, V); }
#endif

// The lower halves of the lanes of a, and then of b.
INLINE Words low_words(Bits a, Bits b) {
  Words words;
  UNROLL EACH_LANE words[lane] = ((Words)a)[2 * lane], words[LANES + lane] = ((Words)b)[2 * lane];
  return words;
}

// The normal quantiles of u = (word + 1/2) / 2^32. As in Giles (2011), each is 2u - 1 times a
// polynomial in w = -log(4u(1 - u)), or in the tails in the root of w. The K vectors go an operation
// at a time, since one alone is a chain of waiting.
template <int K>
INLINE void normal_quantiles(const Words* words, Floats* out) {
  constexpr float NEAR[] = {2.29603555,    0.341718707,   -8.11670536e-3, -1.18513244e-3,
                            2.77068884e-4, -1.6929803e-5, -2.7768331e-6,  4.78345558e-7};
  constexpr float FAR[] = {4.71708809,    1.42463127,     4.66142587e-3, -2.88367263e-3,
                           1.42903566e-3, -1.04352811e-3, 7.89299378e-4, -2.62132599e-4};
  Floats tail[K], x[K], w[K], ratio[K];  // `tail` is twice the nearer one, and `w` is less 3
  Integers n[K], is_far = {};
  EACH n[k] = (Integers)words[k] ^ (Integers)words[k] >> 31;
  EACH tail[k] = CONVERT(n[k], Floats) * 0x1p-31f + 0x1p-32f;
  EACH x[k] = tail[k] * (2 - tail[k]);
  EACH n[k] = ((Integers)x[k] - 0x3f3504f3) >> 23;
  EACH x[k] = (Floats)((Words)x[k] - ((Words)n[k] << 23));
  EACH x[k] = (x[k] - 1) / (x[k] + 1), w[k] = CONVERT(n[k], Floats) * -0.693147181f - 3;
  EACH ratio[k] = x[k] * x[k];
  EACH w[k] -= x[k] * (2.00000084f + ratio[k] * (0.66644078f + ratio[k] * 0.41518014f));
  EACH is_far |= w[k] > 3, ratio[k] = NEAR[7] - Floats{};
  UNROLL for (int i = 6; i >= 0; --i) EACH ratio[k] = ratio[k] * w[k] + NEAR[i];
  if (__builtin_expect(any_word(is_far), 0)) EACH {
    Floats root = w[k] + 3, far = {};
    for (int lane = 0; lane < FLOAT_LANES; ++lane) root[lane] = __builtin_sqrtf(root[lane]);
    UNROLL for (int i = 7; i >= 0; --i) far = far * (root - 3.5f) + FAR[i];
    ratio[k] = w[k] > 3 ? far : ratio[k];
  }
  EACH out[k] = (Floats)((Words)(ratio[k] * (tail[k] - 1)) ^ (words[k] & 0x80000000));
}

// Returns uniform words, of which the 2^m from each multiple of 2^m on are evenly spaced. It is van
// der Corput's sequence, shuffled as in Burley (2020) and then shifted. Without the shuffle, a
// particle that keeps its index would have related numbers in every interval.
INLINE Words stratified(Words index, uint64_t key) {
  Words x = index << 16 | index >> 16;
  x = (x & 0x00ff00ff) << 8 | (x >> 8 & 0x00ff00ff);
  x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x += uint32_t(key);
  // A product with an even number changes each bit by those below it alone.
  x ^= x * 0x6c50b47c, x ^= x * 0xb82f1e52, x ^= x * 0xc7afe638, x ^= x * 0x8d22f6e6;
  return x + uint32_t(key >> 32);
}

constexpr int TILE_WIDTH = 32;  // particles that move together

// The normal numbers of N noises in each step of one interval, for a tile or for a single block.
//
// Each particle's are independent, and so the likelihood's estimate is unbiased. But their sum over
// the steps, which decides most of where a particle ends, is stratified over the particles. That
// lowers the estimate's variance. The rest is mirrored in a tile's second half, which saves time.
template <int N, int WIDTH>
struct Normals {
  static constexpr int PARTS = (WIDTH + FLOAT_LANES - 1) / FLOAT_LANES;
  static constexpr int K = WIDTH == TILE_WIDTH ? PARTS / 2 : PARTS;  // that are not mirrored
  static constexpr int AT_ONCE = 4;                                  // vectors, for one step or more
  static constexpr uint32_t MIRRORED = TILE_WIDTH / 2;               // a bit of the index
  std::vector<Floats> drawn, numbers;  // [step][K] for one noise, and [step][noise][part]

  // The particles are those from `first` on.
  NOINLINE void draw(uint64_t key, int64_t steps, uint32_t first) {
    drawn.resize(steps * K + AT_ONCE), numbers.resize(steps * N * PARTS);
    Words index[PARTS], counter[K], stride[K], words[AT_ONCE + PARTS];
    for (int lane = 0; lane < FLOAT_LANES; ++lane) index[0][lane] = first + lane;
    EVERY(j, PARTS) index[j] = index[0] + j * FLOAT_LANES;
    for (int noise = 0; noise < N && steps; ++noise) {
      const uint64_t own = mix(key - GOLDEN * (noise + 1));
      Floats *const z = drawn.data(), *const out = &numbers[noise * PARTS];
      Floats sum[K] = {}, level[PARTS], sign[PARTS];
      EACH counter[k] = mix_words((index[k] & ~MIRRORED) + uint32_t(own));
      EACH stride[k] = mix_words(counter[k] + uint32_t(own >> 32)) | 1;
      for (int64_t i = 0; i < steps * K; i += AT_ONCE) {
        EVERY(j, AT_ONCE) words[j] = mix_words(counter[j % K] += stride[j % K]);
        normal_quantiles<AT_ONCE>(words, z + i);
      }
      for (int64_t i = 0; i < steps; ++i) EACH sum[k] += z[i * K + k];
      EVERY(j, PARTS) words[j] = stratified(index[j], mix(own));
      normal_quantiles<PARTS>(words, level);
      EVERY(j, PARTS) {
        sign[j] = (index[j] & MIRRORED) != 0 ? Floats{} - 1 : Floats{} + 1;
        level[j] = (level[j] * __builtin_sqrtf(steps) - sign[j] * sum[j % K]) * (1.f / steps);
      }
      for (int64_t i = 0; i < steps; ++i)
        EVERY(j, PARTS) out[i * N * PARTS + j] = level[j] + sign[j] * z[i * K + j % K];
    }
  }

  // Returns what gives one step's numbers, from a noise and a block of the tile.
  INLINE auto of_step(int64_t step) const {
    const auto* own = reinterpret_cast<const LaneFloats*>(numbers.data() + step * N * PARTS);
    return [own](int noise, int block) { return widen(own[2 * noise * PARTS + block]); };
  }
};

}  // namespace udeuq
