# SEIR Waves, as counts whose variance is d times their mean.
constants:
  alpha: 0.9
  gamma: 0.1
  d: 1.2
  excess: 0.2                   # d - 1, which the model estimates
  N: 1000
states:
  S: 995
  E: 4
  I: 1
  R: 0
expressions:
  beta: 0.4 + 0.3 * cos(1.5 * (sqrt(1 + 4 * t) - 1) + pi / 4)
equations:
  S: -beta * S * I / N
  E: beta * S * I / N - alpha * E
  I: alpha * E - gamma * I
  R: gamma * I
observables:
  I: negbin_ratio(I, d)
  R: negbin_ratio(R, d)
