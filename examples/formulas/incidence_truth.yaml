# People take more care as prevalence rises, so the force of infection saturates.
states: {S: 0.995, I: 0.005}
constants: {gamma: 0.1, sigma: 0.05}
expressions:
  force: 0.5 * I / (1 + 8 * I)
equations:
  S: -force * S
  I: force * S - gamma * I
observables:
  I: lognormal(log(I), sigma)
