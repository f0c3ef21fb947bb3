# Prey and predators in a changing environment. How fast a predator finds prey is learned.
constants: {K: 10, efficiency: 0.5}
states: {prey: 3, predator: 1}
parameters:
  r: {prior: "lognormal(0, 0.5)"}
  death: {prior: "lognormal(log(0.5), 0.5)"}
  s: {prior: "lognormal(log(0.1), 0.7)"}
  sigma: {prior: "lognormal(log(0.15), 0.5)"}
networks:
  attack: {inputs: [prey], hidden: [4], bounds: [0, inf]}
flows:
  birth: {to: prey, rate: r * prey * (1 - prey / K)}
  eaten: {from: prey, rate: attack * prey * predator}
  fed: {to: predator, rate: efficiency * attack * prey * predator}
  died: {from: predator, rate: death * predator}
process:
  diffusion: {prey: s * prey, predator: s * predator}
observables:
  prey: lognormal(log(prey), sigma)
  predator: lognormal(log(predator), sigma)
labels:
  prey: Density of prey
  predator: Density of predators
  attack: Attack rate
