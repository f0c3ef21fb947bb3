# An outbreak among 500 people, in which chance decides who is infected and when.
constants: {N: 500}
states: {S: N - 2, I: 2}
parameters:
  R0: {prior: "lognormal(log(2), 0.5)"}
  gamma: {prior: "lognormal(log(0.25), 0.5)"}
expressions:
  beta: R0 * gamma
  growth: beta - gamma
flows:
  infection: {from: S, to: I, rate: beta * S * I / N}
  recovery: {from: I, rate: gamma * I}
process:
  demographic: true
observables:
  cases: poisson(0.8 * increment(infection, 2))
labels:
  cases: Cases in two days
  S: Susceptible [people]
  I: Infectious [people]
  R0: Basic reproduction number
  gamma: Recovery rate [1/day]
