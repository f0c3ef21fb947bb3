"""Forward-mode derivatives of a solve, in native code."""
