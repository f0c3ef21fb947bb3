states: {prey: 0.44, predators: 4.6}
constants: {sigma: 0.1}
expressions:
  eaten: 0.9 * prey * predators
  fed: 0.8 * prey * predators
equations:
  prey: 1.3 * prey - eaten
  predators: fed - 1.8 * predators
observables:
  prey: normal(prey, sigma)
  predators: normal(predators, sigma)
