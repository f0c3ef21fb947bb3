"""Forward sensitivities of a solve, and the normal equations, in native code.

Start at `engine.py`, whose calls enter at `handlers.h`. `sensitivities.h` has the method.
`normal.py` calls `normal.h`.
"""
