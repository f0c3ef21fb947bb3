# The truth behind the simulated counts: contacts fall around day 30, and partly recover at day 70.
indices:
  age: [young, adult, old]
constants:
  N[age]: [200000, 600000, 200000]
  C[age, age]: {file: contacts.csv}     # made up: the daily contacts of a row's age with a column's
  risk: 0.05                            # of infection, per contact
  latent_days: 3
  infectious_days: 4
  seed: 5e-5
  detected[age]: [0.2, 0.4, 0.7]
  size: 50
states:
  S[age]: N[age] * (1 - 2 * seed)
  E[age]: N[age] * seed
  I[age]: N[age] * seed
  onsets[age]: 0
expressions:
  contact: 1 - 0.6 * sigmoid((t - 30) / 3) + 0.3 * sigmoid((t - 70) / 4)
  force[age]: contact * risk * sum(C[age, b] * I[b] / N[b] for b in age)
equations:
  S[age]: -force[age] * S[age]
  E[age]: force[age] * S[age] - E[age] / latent_days
  I[age]: E[age] / latent_days - I[age] / infectious_days
  onsets[age]: E[age] / latent_days
observables:
  cases[age]: negbin(detected[age] * increment(onsets[age], 7), size)
