# Lotka-Volterra, with what each species does to the other left to a network.
states: {prey: 0.44, predators: 4.6}
constants: {birth: 1.3, death: 1.8}
parameters:
  sigma: {prior: "lognormal(-2, 1)"}
networks:
  interaction:
    inputs: [prey, predators]
    outputs: [eaten, fed]
equations:
  prey: birth * prey - eaten
  predators: fed - death * predators
observables:
  prey: normal(prey, sigma)
  predators: normal(predators, sigma)
labels:
  eaten: Loss of prey
  fed: Gain of predators
