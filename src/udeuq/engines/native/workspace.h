// Which solver takes which fit, and the memory that lasts from one call to the next.
#pragma once
#include "compiler/parts.h"
#include "native/methods.h"

namespace udeuq {

using Solve = bool(Queue&, bool, const Batch&, bool, double*);
using Sweep = void(Queue&, bool, const Batch&, const Cotangents&);

// A form's two solvers, which are of a `Kind` that extends `Solver`, and its parts.
template <class Model, int FORM, template <class, class> class Kind = Adjoint>
struct Solvers {
  using Both = Methods<Model, FORM>;
  Kind<Model, typename Both::Explicit> first;
  Kind<Model, typename Both::Implicit> second;

  Queue& of(bool implicit) { return implicit ? static_cast<Queue&>(second) : first; }
  static Solve* solve() { return part<Solve, Both::PARTS>("solve_part"); }
  static Sweep* sweep() { return part<Sweep, Both::PARTS>("sweep_part"); }
};

// Calls `use(implicit)` with the list of `fits` that each method is to take; it returns its solver.
// Every fit tries the explicit method, and one that proves stiff is solved again by the implicit one.
template <class Use>
void explicit_then_implicit(const Batch& batch, List<int64_t>& fits, Use use) {
  fits.resize(batch.fits);
  for (int64_t fit = 0; fit < batch.fits; ++fit) fits[fit] = fit;
  for (int implicit = batch.choice == ONLY_IMPLICIT; implicit < 2 && fits.size; ++implicit) {
    const Queue& solver = use(implicit);
    fits.size = 0;
    for (int64_t fit = 0; fit < batch.fits; ++fit)
      if (solver.status[fit] == STIFF) fits[fits.size++] = fit;
  }
}

template <class Model>
class Workspace {
  Solvers<Model, BATCH> many;
  Solvers<Model, ONE_FIT> one;
  List<int64_t> fits;

 public:
  List<double> taped_inputs;

  // Returns whether the tapes hold the whole batch.
  bool solve(const Batch& batch, bool taped, double* states, int32_t* status) {
    Solve* const solve = batch.fits == 1 ? one.solve() : many.solve();
    bool whole = taped;
    explicit_then_implicit(batch, fits, [&](bool implicit) -> Queue& {
      Queue& solver = batch.fits == 1 ? one.of(implicit) : many.of(implicit);
      solver.schedule(batch, fits);
      if (!solve(solver, implicit, batch, taped, states))
        whole = false, solve(solver, implicit, batch, false, states);
      for (int64_t fit : fits) {
        status[fit] = solver.status[fit];
        const int64_t size = batch.stops * Model::STATES;
        if (status[fit] == STIFF) fill(states + fit * size, size, NOT_A_NUMBER);
      }
      return solver;
    });
    return whole;
  }

  void pull_back(const Batch& batch, bool from_tape, const Cotangents& bar) {
    Solve* const solve = batch.fits == 1 ? one.solve() : many.solve();
    Sweep* const sweep = batch.fits == 1 ? one.sweep() : many.sweep();
    explicit_then_implicit(batch, fits, [&](bool implicit) -> Queue& {
      Queue& solver = batch.fits == 1 ? one.of(implicit) : many.of(implicit);
      if (!from_tape) solver.schedule(batch, fits);
      for (bool done = false; !done; sweep(solver, implicit, batch, bar))
        done = from_tape || solve(solver, implicit, batch, true, nullptr);
      return solver;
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
