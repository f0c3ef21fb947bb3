# The truth of the Lotka-Volterra workloads.
states: {prey: 0.44, predators: 4.6}
equations:
  prey: 1.3 * prey - 0.9 * prey * predators
  predators: 0.8 * prey * predators - 1.8 * predators
observables:
  prey: normal(prey, 0.1)
  predators: normal(predators, 0.1)
