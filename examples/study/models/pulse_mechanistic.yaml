# SEIR whose transmission rate is b1 from t = b3 for b4 days, and b2 at other times.
# The study gives these four their bounds; their priors are this example's own.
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
  b1:
    prior: uniform(0, 3)
  b2:
    prior: uniform(0, 3)
  b3:
    prior: uniform(0, 130)
  b4:
    prior: exponential(1 / 30)
expressions:
  pulse_end: b3 + b4
  beta: where(b3 < t < pulse_end, b1, b2)
equations:
  S: -beta * S * I
  E: beta * S * I - alpha * E
  I: alpha * E - gamma * I
  R: gamma * I
observables:
  I: normal(I, sigma)
  R: normal(R, sigma)
