// Entries of a table, at an index that may differ between lanes. The includer has defined V.
#pragma once

namespace udeuq {

INLINE bool uniform(V index) {
  const V first = all(index[0]);
  return !__builtin_memcmp(&index, &first, sizeof(V));
}

// A failed lane's index is NaN, and must still point into the table.
template <int N>
INLINE int within(double index) { return index >= N ? N - 1 : index >= 0 ? int(index) : 0; }

template <int N>
inline V pick(const V* table, V index) {
  V found = table[within<N>(index[0])];
  if (!uniform(index))
    for (int lane = 1; lane < LANES; ++lane) found[lane] = table[within<N>(index[lane])][lane];
  return found;
}

template <int N>
inline void put(V* table, V index, V amount) {
  if (uniform(index)) table[within<N>(index[0])] += amount;
  else for (int lane = 0; lane < LANES; ++lane) table[within<N>(index[lane])][lane] += amount[lane];
}

}  // namespace udeuq
