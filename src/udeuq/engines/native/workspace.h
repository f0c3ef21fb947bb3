// Which solver takes which fit. Every fit tries the explicit method; one that proves stiff is
// solved again by the implicit one. A fit's fate depends on nothing but its own inputs.
#pragma once
#include "esdirk.h"
#include "locator.h"
#include "tsit5.h"

namespace udeuq {

template <class Model>
class Workspace {
  template <class Method>
  using With = typename SolverFor<Model, Method, (Model::SURFACES > 0)>::Type;
  // What is kept for the weights' gradient lies on the stack.
  template <bool SOLO>
  using Explicit = With<Tsit5<Model, SOLO, (!SOLO && Model::KEPT > 0 && Model::KEPT <= 512)>>;
  Explicit<Model::WIDE> batched;
  Explicit<Model::SPREADS> alone;
  With<Esdirk<Model, Model::WIDE>> implicit;
  With<Esdirk<Model, Model::SPREADS>> implicit_alone;
  List<int64_t> fits;

  template <class Use>
  void in_turn(const Batch& batch, Use use) {
    fits.resize(batch.fits);
    for (int64_t fit = 0; fit < batch.fits; ++fit) fits[fit] = fit;
    const auto first = [&](auto& solver) {
      use(solver);
      fits.size = 0;
      for (int64_t fit = 0; fit < batch.fits; ++fit)
        if (solver.status[fit] == STIFF) fits.push(fit);
    };
    if (batch.choice != ONLY_IMPLICIT) batch.fits == 1 ? first(alone) : first(batched);
    if (fits.size) batch.fits == 1 ? use(implicit_alone) : use(implicit);
  }

 public:
  List<double> taped_inputs;

  // Returns whether the tapes hold the whole batch.
  bool solve(const Batch& batch, bool taped, double* states, int32_t* status) {
    bool whole = taped;
    in_turn(batch, [&](auto& solver) {
      solver.schedule(batch, fits);
      if (!solver.solve(batch, taped, states)) whole = false, solver.solve(batch, false, states);
      for (int64_t fit : fits) {
        status[fit] = solver.status[fit];
        const int64_t size = batch.stops * Model::STATES;
        if (status[fit] == STIFF) fill(states + fit * size, size, NOT_A_NUMBER);
      }
    });
    return whole;
  }

  void pull_back(const Batch& batch, bool from_tape, const Cotangents& bar) {
    in_turn(batch, [&](auto& solver) {
      if (!from_tape) solver.schedule(batch, fits);
      for (bool done = false; !done; solver.sweep(batch, bar))
        done = from_tape || solver.solve(batch, true, nullptr);
    });
  }
};

}  // namespace udeuq
