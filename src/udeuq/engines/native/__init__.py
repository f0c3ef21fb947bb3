"""The native engine: generated C++, one fit per SIMD lane, with a discrete adjoint."""
