// The entry points for `hmc`'s trajectories on the CPU. They follow the model's source.
#pragma once
#include "cheap/features.h"
#include "cheap/leapfrog.h"
#include "cheap/pieces.h"

// Returns the number of chains in a pack, which step together in the lanes of one thread.
EXPORT int udeuq_lanes() { return LANES; }

// Finds the features and their Jacobian. Returns 1 if memory ran out.
EXPORT int udeuq_features(const FeatureRequest* request) try {
  const FlushDenormals flush;
  if constexpr (Model::REFERENCE_INPUTS > 0) find_features<Model>(*request);
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

// Runs `at_once` packs side by side, each with `threads` for its conditions. Returns 1 if memory
// ran out.
EXPORT int udeuq_leapfrog(const Plan* plan, const Trajectories* paths, int at_once,
                          int threads) try {
  const FlushDenormals flush;
  Crew::Hired(at_once).run((paths->chains + LANES - 1) / LANES, [&](int pack, int) {
    Leapfrog<Model, GradientInPieces<Model>>(plan, *paths, threads).integrate(pack * LANES);
  });
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}
