"""The symbolic model: expressions, parameters, networks and distributions."""
