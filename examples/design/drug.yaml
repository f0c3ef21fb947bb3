# A drug that is swallowed, absorbed into the blood and eliminated.
states: {gut: 400, blood: 0}
parameters:
  ka: {prior: "lognormal(0, 0.25)"}
  ke: {prior: "lognormal(log(0.1), 0.25)"}
  volume: {prior: "lognormal(log(20), 0.25)"}
equations:
  gut: -ka * gut
  blood: ka * gut / volume - ke * blood
observables:
  blood: normal(blood, sqrt(0.1 + 0.01 * blood**2))
labels:
  t: Time [h]
  blood: Concentration [mg/L]
