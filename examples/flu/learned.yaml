# The model of constant.yaml, with a network that learns how transmission changed over time.
constants:
  N: 763
states:
  S: N - 1
  I: 1
  R: 0
parameters:
  gamma:
    prior: normal(0.4, 0.5)
    bounds: [0, inf]
  phi_inv:
    prior: exponential(5)
networks:
  beta:
    inputs: [t]
    bounds: [0, inf]
expressions:
  infections: beta * S * I / N
  Rt: beta * S / (N * gamma)
equations:
  S: -infections
  I: infections - gamma * I
  R: gamma * I
observables:
  in_bed: negbin(I, 1 / phi_inv)
labels:
  t: Date
  in_bed: Boys in bed
  S: Susceptible [boys]
  I: Infectious [boys]
  R: Recovered [boys]
  beta: Transmission rate [1/day]
  gamma: Recovery rate [1/day]
  infections: Infections [boys/day]
  Rt: Reproduction number
