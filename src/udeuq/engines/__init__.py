"""From the symbolic model to a differentiable JAX function that solves it."""
