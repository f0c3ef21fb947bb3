# A room with a thermostat. The heater goes off above `high`, and on again below `low`.
constants: {low: 18, high: 22, sigma: 0.2}
states: {T: 15, heater: 1}
expressions:
  loss: 0.2 + 0.02 * (T - 10)
equations:
  T: 8 * heater - loss * (T - 10)
  heater: 0
events:
  - {when: "T > high", set: {heater: 0}}
  - {when: "T < low", set: {heater: 1}}
observables:
  T: normal(T, sigma)
