# SEIR in three age groups. One learned factor scales all their contacts over time.
indices:
  age: [young, adult, old]
constants:
  N[age]: [200000, 600000, 200000]
  C[age, age]: {file: contacts.csv}     # made up: the daily contacts of a row's age with a column's
  risk: 0.05                            # of infection, per contact
  latent_days: 3
  infectious_days: 4
states:
  S[age]: N[age] * (1 - 2 * seed)
  E[age]: N[age] * seed
  I[age]: N[age] * seed
  onsets[age]: 0
parameters:
  seed: {prior: "lognormal(log(1e-4), 1)"}
  detected[age]: {prior: "beta(2, 2)"}
  size: {prior: "lognormal(log(30), 1)"}
functions:
  contact: {kind: spline, inputs: [t], bounds: [0, inf], level: "lognormal(0, 0.5)", size: 10}
expressions:
  force[age]: contact * risk * sum(C[age, b] * I[b] / N[b] for b in age)
equations:
  S[age]: -force[age] * S[age]
  E[age]: force[age] * S[age] - E[age] / latent_days
  I[age]: E[age] / latent_days - I[age] / infectious_days
  onsets[age]: E[age] / latent_days
observables:
  cases[age]: negbin(detected[age] * increment(onsets[age], 7), size)
labels:
  t: Time [days]
  cases[age]: Cases per week
  S[age]: Susceptible [people]
  E[age]: Exposed [people]
  I[age]: Infectious [people]
  force[age]: Force of infection [1/day]
  contact: Factor on contacts
