"""PEtab SciML: networks, their arrays, and how they join the SBML model."""
