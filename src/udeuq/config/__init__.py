"""Typed settings and their validation. Imports no JAX."""
