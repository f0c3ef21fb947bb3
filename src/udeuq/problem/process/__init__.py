"""The two likelihoods of a model with process noise.

`gaussian.py` gives the smooth, approximate one that methods fit. `estimator.py` gives the particle
filter's unbiased estimate of the exact one, and `effort.py` chooses its particles and steps.
`best_fit.py` maximises that estimate, with the smooth one as its guide.
"""
