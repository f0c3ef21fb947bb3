"""MPI, threads, shards, checkpoints and stores."""
