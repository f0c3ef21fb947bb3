// Takes the place of `native/table.h`. The includer has defined V.
#pragma once

namespace udeuq {

// A failed fit's index is NaN, and must still point into the table.
template <int N>
INLINE int within(V index) { return index.x >= N ? N - 1 : index.x >= 0 ? int(index.x) : 0; }
template <int N>
INLINE V pick(const V* table, V index) { return table[within<N>(index)]; }
template <int N>
INLINE void put(V* table, V index, V amount) { table[within<N>(index)] += amount; }

}  // namespace udeuq
