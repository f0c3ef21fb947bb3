# From the checkout: conda env create -f envs/environment.yaml
# Python, a C++ compiler and MPI, for a machine that lacks any of them.
name: udeuq
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - cxx-compiler
  - pip
  - pip:
      # Paths are relative to this file. udeuq brings MPICH and its mpiexec.
      - --constraint requirements.txt
      - --editable ..
