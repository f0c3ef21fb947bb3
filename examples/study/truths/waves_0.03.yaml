# SEIR Waves, with Gaussian noise.
constants:
  alpha: 0.9
  gamma: 0.1
  sigma: 0.03
states:
  S: 0.995
  E: 0.004
  I: 0.001
  R: 0
expressions:
  beta: 0.4 + 0.3 * cos(1.5 * (sqrt(1 + 4 * t) - 1) + pi / 4)
equations:
  S: -beta * S * I
  E: beta * S * I - alpha * E
  I: alpha * E - gamma * I
  R: gamma * I
observables:
  I: normal(I, sigma)
  R: normal(R, sigma)
