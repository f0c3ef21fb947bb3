# Weekly COVID-19 cases in one country: SIRS, in which people react to the epidemic. What that and
# the season leave unexplained is learned. States are shares of the population; time is in days.
constants:
  population: 1e7               # locations.csv has each country's
  generation: 5
  detected: 0.3                 # the share of infections that become cases
  protected_for: 56             # while they weigh on transmission, not the time to reinfection
  season: 0.07
  response: 0.13                # contacts fall by this power of prevalence over its accustomed level
  noticed_in: 10
  accustomed_in: 140
states:
  S: 1                          # relative to the start of the window
  log_I: log(prevalence)
  noticed: log(prevalence)      # two running means of log_I
  accustomed: log(prevalence) + habit
  C: 0
parameters:
  prevalence: {prior: "lognormal(log(2e-3), 2.5)"}
  habit: {prior: "normal(0, 1)"}
  noise: {prior: "lognormal(log(0.04), 0.5)"}
functions:
  contacts:
    kind: random_walk
    inputs: [t]
    bounds: [0, inf]
    reverts: true
    size: 20                    # a step a week
    level: 1
    amplitude: lognormal(log(0.18), 0.2)
    length_scale: lognormal(log(18), 0.4)
expressions:
  winter: cos(2 * pi * (day_of_year + 15) / 365.25)     # for the northern hemisphere
  Rt: contacts * exp(season * winter - response * (noticed - accustomed)) * S
  infections: Rt * exp(log_I) / generation
equations:
  S: (1 - S) / protected_for - infections
  log_I: (Rt - 1) / generation
  noticed: (log_I - noticed) / noticed_in
  accustomed: (log_I - accustomed) / accustomed_in
  C: detected * exp(log_I) / generation
observables:
  value: negbin_outliers(population * increment(C, 7), 1 / noise^2, where(t <= t_last, 0.02, 0))
labels:
  t: Date
  value: Cases per week
  Rt: Reproduction number
  contacts: Factor on contacts
