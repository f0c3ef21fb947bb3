// A model's solvers, with their two passes as parts (see `compiler/parts.h`), and all that a
// generated model needs.
#pragma once
#include "compiler/esdirk.h"
#include "compiler/table.h"
#include "compiler/tsit5.h"
#include "native/adjoint.h"
#include "native/single_fit.h"

namespace udeuq {

// What solvers are for: a batch, a call with one fit, or a batch that must have a fit in each lane.
enum Form { BATCH, ONE_FIT, ACROSS_LANES };

// The explicit and the implicit method of a form.
template <class Model, int FORM>
struct Methods {
  static constexpr bool single(int form) {
    if (form == BATCH) return Model::BATCH_AS_SINGLE_FITS;
    return form == ONE_FIT && Model::SINGLE_FIT_USES_LANES;
  }

  // With many states, a single fit's implicit adjoint has a use for the lanes in any case. The
  // adjoint of packed networks adds to their gradients, so it cannot also find the Jacobian.
  static constexpr bool single_implicit(int form) {
    const bool gains = single(form) || (form == ONE_FIT && Model::STATES > 64);
    return gains && (Model::HAS_JACOBIAN || !Model::PACKS);
  }

  // What is kept for the weights' gradient lies on the stack, so there must not be much.
  static constexpr bool DEFER = !single(FORM) && Model::KEPT > 0 && Model::KEPT <= 512;
  using Explicit = Tsit5<Model, single(FORM), DEFER>;
  using Implicit = Esdirk<Model, single_implicit(FORM)>;

  // The form whose parts serve this one.
  static constexpr int PARTS =
      single(FORM) == single(BATCH) && single_implicit(FORM) == single_implicit(BATCH) ? BATCH : FORM;
};

// A part has both methods, so that what is compiled does not depend on whether a fit proves stiff.
template <class Model, int FORM>
bool solve_part(Queue& solver, bool implicit, const Batch& batch, bool taped, double* states) {
  using Explicit = Solver<Model, typename Methods<Model, FORM>::Explicit>;
  using Implicit = Solver<Model, typename Methods<Model, FORM>::Implicit>;
  return implicit ? static_cast<Implicit&>(solver).solve(batch, taped, states)
                  : static_cast<Explicit&>(solver).solve(batch, taped, states);
}

template <class Model, int FORM>
void sweep_part(Queue& solver, bool implicit, const Batch& batch, const Cotangents& bar) {
  using Explicit = Adjoint<Model, typename Methods<Model, FORM>::Explicit>;
  using Implicit = Adjoint<Model, typename Methods<Model, FORM>::Implicit>;
  if (implicit) static_cast<Implicit&>(solver).sweep(batch, bar);
  else static_cast<Explicit&>(solver).sweep(batch, bar);
}

}  // namespace udeuq
