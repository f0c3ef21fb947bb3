// A model's solvers, with their two passes as parts (see `compiler/parts.h`), and all that a
// generated model needs.
#pragma once
#include "compiler/esdirk.h"
#include "compiler/table.h"
#include "compiler/tsit5.h"
#include "native/adjoint.h"
#include "native/single_fit.h"

namespace udeuq {

template <class Model, bool IMPLICIT, bool SINGLE_FIT>
struct Choose {
  // What is kept for the weights' gradient lies on the stack, so there must not be much.
  static constexpr bool DEFER = !SINGLE_FIT && Model::KEPT > 0 && Model::KEPT <= 512;
  using Method = Tsit5<Model, SINGLE_FIT, DEFER>;
};

template <class Model, bool SINGLE_FIT>
struct Choose<Model, true, SINGLE_FIT> {
  using Method = Esdirk<Model, SINGLE_FIT>;
};

template <class Model, bool IMPLICIT, bool SINGLE_FIT>
using MethodOf = typename Choose<Model, IMPLICIT, SINGLE_FIT>::Method;

template <class Model, bool IMPLICIT, bool SINGLE_FIT>
bool solve_part(Solver<Model, MethodOf<Model, IMPLICIT, SINGLE_FIT>>& solver, const Batch& batch,
                bool taped, double* states) {
  return solver.solve(batch, taped, states);
}

template <class Model, bool IMPLICIT, bool SINGLE_FIT>
void sweep_part(Adjoint<Model, MethodOf<Model, IMPLICIT, SINGLE_FIT>>& solver, const Batch& batch,
                const Cotangents& bar) {
  solver.sweep(batch, bar);
}

}  // namespace udeuq
