"""Models of many subjects: `per: condition`, `covariates` and `doses`."""
