# SEIR for Germany in spring 2020. A random walk learns how the reproduction number changed.
constants:
  N: 83.2e6
  latent_days: 3                # assumed: daily cases alone cannot tell these two from R
  infectious_days: 5
states:
  S: N - exposed - infectious
  E: exposed
  I: infectious
  C: 0                          # all onsets so far
parameters:
  exposed:
    prior: lognormal(log(800), 0.5)
  infectious:
    prior: lognormal(log(500), 0.5)
  size:                         # of the negative binomial; smaller is noisier
    prior: lognormal(log(20), 1)
functions:
  R:                            # if everyone were susceptible
    kind: random_walk
    inputs: [t]
    bounds: [0, inf]
    reverts: true               # an epidemic does not grow or shrink for long
    level: 1
expressions:
  Rt: R * S / N
  infections: Rt * I / infectious_days
equations:
  S: -infections
  E: infections - E / latent_days
  I: E / latent_days - I / infectious_days
  C: E / latent_days
observables:
  cases: negbin(increment(C, 1) * weekday(day), size)
labels:
  t: Date
  cases: Cases per day
  S: Susceptible [people]
  E: Exposed [people]
  I: Infectious [people]
  Rt: Reproduction number
  infections: Infections [people/day]
