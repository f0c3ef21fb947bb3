# SEIR Pulse, with Gaussian noise.
constants:
  alpha: 0.33
  gamma: 0.05
  sigma: 0.01
states:
  S: 0.995
  E: 0.004
  I: 0.001
  R: 0
expressions:
  beta: where(15 < t < 30, 0.05, 0.5)
equations:
  S: -beta * S * I
  E: beta * S * I - alpha * E
  I: alpha * E - gamma * I
  R: gamma * I
observables:
  I: normal(I, sigma)
  R: normal(R, sigma)
