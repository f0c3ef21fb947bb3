// Which solver takes which fit, and the memory that lasts from one call to the next.
#pragma once
#include "compiler/parts.h"
#include "native/methods.h"

namespace udeuq {

// These call the solver's members of the same purpose, without compiling them here.
template <class Model, class Method>
bool run_solve(Solver<Model, Method>& solver, const Batch& batch, bool taped, double* states) {
  using Solve = decltype(run_solve<Model, Method>);
  return part<Solve, Method>("native/methods.h", "solve_part")(solver, batch, taped, states);
}

template <class Model, class Method>
void run_sweep(Adjoint<Model, Method>& solver, const Batch& batch, const Cotangents& bar) {
  using Sweep = decltype(run_sweep<Model, Method>);
  part<Sweep, Method>("native/methods.h", "sweep_part")(solver, batch, bar);
}

// Calls `use(solver)` with the list of `fits` that each solver is to take. Every fit tries the
// explicit method, and one that proves stiff is solved again by the implicit one.
template <class Explicit, class Implicit, class Use>
void explicit_then_implicit(const Batch& batch, List<int64_t>& fits, Explicit& first,
                            Implicit& second, Use use) {
  fits.resize(batch.fits);
  for (int64_t fit = 0; fit < batch.fits; ++fit) fits[fit] = fit;
  if (fits.size && batch.choice != ONLY_IMPLICIT) {
    use(first);
    fits.size = 0;
    for (int64_t fit = 0; fit < batch.fits; ++fit)
      if (first.status[fit] == STIFF) fits.push(fit);
  }
  if (fits.size) use(second);
}

template <class Model>
class Workspace {
  // With many states, a single fit's implicit adjoint has a use for the lanes in any case.
  static constexpr bool ALWAYS_LANES = Model::STATES > 64;
  // The adjoint of packed networks adds to their gradients, so it cannot also find the Jacobian.
  static constexpr bool IMPLICIT_LANES = Model::HAS_JACOBIAN || !Model::PACKS;
  template <bool SINGLE_FIT, bool SINGLE_IMPLICIT = SINGLE_FIT>
  struct Solvers {
    Adjoint<Model, MethodOf<Model, false, SINGLE_FIT>> first;
    Adjoint<Model, MethodOf<Model, true, SINGLE_IMPLICIT && IMPLICIT_LANES>> second;
  };
  Solvers<Model::BATCH_AS_SINGLE_FITS> many;
  Solvers<Model::SINGLE_FIT_USES_LANES, Model::SINGLE_FIT_USES_LANES || ALWAYS_LANES> one;
  List<int64_t> fits;

  template <class Use>
  void in_turn(const Batch& batch, Use use) {
    if (batch.fits == 1) explicit_then_implicit(batch, fits, one.first, one.second, use);
    else explicit_then_implicit(batch, fits, many.first, many.second, use);
  }

 public:
  List<double> taped_inputs;

  // Returns whether the tapes hold the whole batch.
  bool solve(const Batch& batch, bool taped, double* states, int32_t* status) {
    bool whole = taped;
    in_turn(batch, [&](auto& solver) {
      solver.schedule(batch, fits);
      if (!run_solve(solver, batch, taped, states))
        whole = false, run_solve(solver, batch, false, states);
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
      for (bool done = false; !done; run_sweep(solver, batch, bar))
        done = from_tape || run_solve(solver, batch, true, nullptr);
    });
  }
};

// A workspace that is borrowed for one call: callers may be on any thread, and on several at once.
// A thread gets the one that it had last if it can, because that holds its backward call's tape.
template <class Work>
class Borrowed {
  struct Entry {
    Work work;
    pthread_t thread;
    Entry* next;
  };
  static inline pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static inline Entry* idle = nullptr;
  Entry* entry;

 public:
  Borrowed() {
    pthread_mutex_lock(&lock);
    Entry** link = &idle;
    while (*link && (*link)->next && !pthread_equal((*link)->thread, pthread_self()))
      link = &(*link)->next;
    if ((entry = *link)) *link = entry->next;
    pthread_mutex_unlock(&lock);
    if (!entry) entry = new Entry();
  }
  ~Borrowed() {
    pthread_mutex_lock(&lock);
    entry->thread = pthread_self(), entry->next = idle, idle = entry;
    pthread_mutex_unlock(&lock);
  }
  Work* operator->() { return &entry->work; }
};

}  // namespace udeuq
