# An oral drug in many subjects, whose elimination is learned as a function of its concentration.
# docs/guides/subjects.md explains the keys.
covariates: [weight]            # kg: a column of the table, with one value for each subject
doses: gut                      # the state that the table's AMT enters

states:
  gut: 0                        # mg
  conc: 0                       # mg/L

parameters:
  typical_ka: {prior: "lognormal(0, 1)"}            # per hour
  typical_volume: {prior: "lognormal(log(30), 1)"}  # L, at 70 kg
  omega_ka: {prior: "normal(0, 0.5)", bounds: [0, inf]}
  omega_volume: {prior: "normal(0, 0.5)", bounds: [0, inf]}
  omega_speed: {prior: "normal(0, 0.5)", bounds: [0, inf]}
  sigma: {prior: "lognormal(log(0.2), 1)"}
  ka: {per: condition, prior: "lognormal(log(typical_ka), omega_ka)"}
  volume: {per: condition, prior: "lognormal(log(typical_volume * weight / 70), omega_volume)"}
  speed: {per: condition, prior: "lognormal(0, omega_speed)"}

functions:
  elimination:                  # per hour, in a typical subject
    kind: gp
    inputs: [conc]
    bounds: [0, inf]
    level: lognormal(log(0.1), 1)
    range: [0, 25]
    amplitude: 0.7
    length_scale: 20
    size: 8

equations:
  gut: -ka * gut
  conc: ka * gut / volume - speed * elimination * conc

observables:
  DV: lognormal(log(conc), sigma)
labels:
  t: Time [h]
  DV: Concentration [mg/L]
  conc: Concentration [mg/L]
  gut: Drug in the gut [mg]
  elimination: Elimination rate [1/h]
  ka: Absorption rate [1/h]
  volume: Volume [L]
