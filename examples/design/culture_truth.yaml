constants: {death: 0.3, sigma: 0.1}
states: {x: 0.1}
expressions:
  growth: 1.2 / (1 + x)
equations:
  x: (growth - death) * x
observables:
  x: lognormal(log(x), sigma)
