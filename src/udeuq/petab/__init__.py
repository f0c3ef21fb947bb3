"""PEtab v1 problems with SBML models, translated into ordinary models. Imports no JAX."""
