# Logistic growth. `loss` is the term that models/quadratic.yaml learns.
constants:
  alpha: 1
  sigma: 0.01
states:
  x: 0.1
expressions:
  loss: 2 * x**2
equations:
  x: alpha * x - loss
observables:
  x: normal(x, sigma)
