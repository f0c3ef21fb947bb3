# pulse_0.01.yaml with the names of models/pulse_mechanistic.yaml. It gives the same data.
constants:
  alpha: 0.33
  gamma: 0.05
  sigma: 0.01
  b1: 0.05
  b2: 0.5
  b3: 15
  b4: 15
states:
  S: 0.995
  E: 0.004
  I: 0.001
  R: 0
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
