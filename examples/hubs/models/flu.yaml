# Weekly influenza admissions in one region: SIRS with a season and a school holiday. What those
# leave unexplained is learned. States are shares of the population; time is in days.
constants:
  population: 1e7               # locations.csv has each region's
  generation: 3.5
  protected_for: 180
  season: 0.075
  holiday: 0.1
states:
  S: 1                          # relative to the start of the window
  log_I: log(admitted * generation / 7 / severity)
  C: 0
parameters:
  admitted: {prior: "lognormal(log(3e-6), 2)"}        # per head, in the first week
  severity: {prior: "lognormal(log(0.008), 0.5)"}     # admissions per infection
  noise: {prior: "lognormal(log(0.08), 0.5)"}
  newest: {prior: "lognormal(-0.06, 0.08)"}           # the newest week's count over its final one
functions:
  contacts:
    kind: random_walk
    inputs: [t]
    bounds: [0, inf]
    reverts: true
    size: 24                    # a step a week
    level: lognormal(0.05, 0.025)
    amplitude: lognormal(log(0.1), 0.35)
    length_scale: lognormal(log(25), 0.5)
expressions:
  # For the northern hemisphere. Mixing rises before Christmas, and falls while schools are shut.
  angle: 2 * pi * day_of_year / 365.25
  winter: cos(angle + 0.5)
  christmas: exp(34 * (cos(angle + 0.22) - 1)) - exp(69 * (cos(angle - 0.07) - 1))
  Rt: contacts * exp(season * winter + holiday * christmas) * S
equations:
  S: (1 - S) / protected_for - Rt * exp(log_I) / generation
  log_I: (Rt - 1) / generation
  C: severity * exp(log_I) / generation
observables:
  value: >
    negbin_outliers(population * increment(C, 7) * where(t == t_last, newest, 1),
                    1 / noise^2, where(t <= t_last, 0.04, 0))
labels:
  t: Date
  value: Admissions per week
  Rt: Reproduction number
  contacts: Factor on contacts
