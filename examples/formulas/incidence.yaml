# An SIR epidemic in which only I is observed, and the force of infection is a network of I.
states: {S: 0.995, I: 0.005}
parameters:
  gamma: {prior: "lognormal(log(0.1), 0.3)"}
  sigma: {prior: "lognormal(-3, 1)"}
networks:
  force:
    inputs: [I]
    bounds: [0, inf]
equations:
  S: -force * S
  I: force * S - gamma * I
observables:
  I: lognormal(log(I), sigma)
labels:
  S: Share susceptible
  I: Share infectious
  force: Force of infection
