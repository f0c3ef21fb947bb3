// Which solver takes which fit. Every fit tries the explicit method; one that proves stiff is
// solved again by the implicit one. A fit's fate depends on nothing but its own inputs.
#pragma once
#include <numeric>

#include "esdirk.h"
#include "solver.h"
#include "tsit5.h"

namespace udeuq {

template <class Model>
class Workspace {
  Solver<Model, Tsit5<Model, false>> batched;
  Solver<Model, Tsit5<Model, Model::SPREADS>> alone;
  Solver<Model, Esdirk<Model, false>> implicit;
  Solver<Model, Esdirk<Model, Model::SPREADS>> implicit_alone;
  std::vector<int64_t> fits;

  template <class Use>
  void in_turn(const Batch& batch, Use use) {
    fits.resize(batch.fits);
    std::iota(fits.begin(), fits.end(), 0);
    const auto first = [&](auto& solver) {
      use(solver);
      const auto settled = [&](int64_t fit) { return solver.status[fit] != STIFF; };
      fits.erase(std::remove_if(fits.begin(), fits.end(), settled), fits.end());
    };
    if (batch.choice != ONLY_IMPLICIT) batch.fits == 1 ? first(alone) : first(batched);
    if (!fits.empty()) batch.fits == 1 ? use(implicit_alone) : use(implicit);
  }

 public:
  std::vector<double> taped_inputs;

  // Returns whether the tapes hold the whole batch.
  bool solve(const Batch& batch, bool taped, double* states, int32_t* status) {
    bool whole = taped;
    in_turn(batch, [&](auto& solver) {
      solver.schedule(batch, fits);
      if (!solver.solve(batch, taped, states)) whole = false, solver.solve(batch, false, states);
      for (int64_t fit : fits) {
        status[fit] = solver.status[fit];
        const int64_t size = batch.stops * Model::STATES;
        if (status[fit] == STIFF) std::fill_n(states + fit * size, size, NOT_A_NUMBER);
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
