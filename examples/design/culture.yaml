# A culture whose growth per head is an unknown function of its density.
constants: {death: 0.3}
states: {x: 0.1}
parameters:
  sigma: {prior: "lognormal(log(0.1), 0.3)"}
networks:
  growth: {inputs: [x], hidden: [4], bounds: [0, inf]}
equations:
  x: (growth - death) * x
observables:
  x: lognormal(log(x), sigma)
labels:
  t: Time [days]
  x: Density
  growth: Growth per head [1/day]
