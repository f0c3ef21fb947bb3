# SEIR with a learned transmission rate. The parameters' priors are those of Schmid et al. (2024),
# arXiv:2406.08853, whose network is in ../study/models/seir.yaml.
states:
  S: 0.995
  E: 0.004
  I: 0.001
  R: 0
parameters:
  alpha:
    prior: normal(0, 1)
    prior_on: free
    bounds: [0, 24]
    shift: 2
  gamma:
    prior: normal(0, 1)
    prior_on: free
    bounds: [0, 1]
    shift: 1.5
  sigma:
    prior: loguniform(exp(-5), exp(5))
    start: loguniform(0.001, 1)
networks:
  beta:
    inputs: [t]
    bounds: [0, inf]
equations:
  S: -beta * S * I
  E: beta * S * I - alpha * E
  I: alpha * E - gamma * I
  R: gamma * I
observables:
  I: normal(I, sigma)
  R: normal(R, sigma)
labels:
  t: Time [days]
  S: Share susceptible
  E: Share exposed
  I: Share infectious
  R: Share recovered
  beta: Transmission rate [1/day]
