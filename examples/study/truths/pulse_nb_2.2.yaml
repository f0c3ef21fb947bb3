# SEIR Pulse, as counts whose variance is d times their mean.
constants:
  alpha: 0.33
  gamma: 0.05
  d: 2.2
  excess: 1.2                   # d - 1, which the model estimates
  N: 1000
states:
  S: 995
  E: 4
  I: 1
  R: 0
expressions:
  beta: where(15 < t < 30, 0.05, 0.5)
equations:
  S: -beta * S * I / N
  E: beta * S * I / N - alpha * E
  I: alpha * E - gamma * I
  R: gamma * I
observables:
  I: negbin_ratio(I, d)
  R: negbin_ratio(R, d)
