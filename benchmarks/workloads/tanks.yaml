# Two tanks, one above the other, both of which overflow. A pump fills the upper one, and a sensor
# reads the lower one up to 10 V. The pump's and the sensor's characteristics are learned.
states: {upper: upper_start, lower: lower_start}
inputs: {u: {interpolation: linear}}
parameters:
  upper_start: {prior: "lognormal(log(6), 0.3)"}
  lower_start: {prior: "lognormal(log(5.5), 0.3)"}
  k_upper: {prior: "lognormal(log(0.045), 0.5)"}
  k_between: {prior: "lognormal(log(0.045), 0.5)"}
  k_lower: {prior: "lognormal(log(0.045), 0.5)"}
  caught: {prior: "lognormal(log(0.8), 0.5)"}  # how much the lower tank gains from the spill
  rim: {prior: "normal(10.2, 0.3)"}
  sigma: {prior: "lognormal(log(0.03), 0.5)"}
functions:
  gain:
    {kind: gp, inputs: [u], range: [[0, 7]], bounds: [0, inf], kernel: squared_exponential,
     size: 12, level: "lognormal(log(0.04), 0.5)", amplitude: 0.2, length_scale: 2.5}
  bend:
    {kind: gp, inputs: [lower], range: [[1, 11]], level: "normal(0, 1)", amplitude: 0.4,
     length_scale: 1.4}
expressions:
  spill: 0.05 * softplus((upper - 10) / 0.1)
equations:
  upper: gain * u - k_upper * sqrt(upper) - spill
  lower: >-
    k_between * sqrt(upper) + caught * spill - k_lower * sqrt(lower)
    - 0.05 * softplus((lower - rim) / 0.1)
observables:
  y: normal(min(lower + bend, 10), sigma)
process: {correlated_errors: [y]}
