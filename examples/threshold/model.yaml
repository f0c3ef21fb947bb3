# The same room, with both thresholds estimated and the rate of heat loss learned.
states: {T: 15, heater: 1}
parameters:
  low: {prior: "normal(18.5, 0.7)"}
  high: {prior: "normal(21.5, 0.7)"}
  sigma: {prior: "lognormal(-1.5, 0.7)"}
networks:
  loss:
    inputs: [T]
    hidden: [3]
    bounds: [0, inf]
    prior: {range: [14, 24], level: 0.35, amplitude: 0.1}
equations:
  T: 8 * heater - loss * (T - 10)
  heater: 0
events:
  - {when: "T > high", set: {heater: 0}}
  - {when: "T < low", set: {heater: 1}}
observables:
  T: normal(T, sigma)
labels:
  T: Temperature [°C]
  low: Lower threshold [°C]
  high: Upper threshold [°C]
  loss: Rate of heat loss
