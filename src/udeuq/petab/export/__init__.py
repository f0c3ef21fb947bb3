"""Writing a problem as PEtab version 2, with SciML for its networks."""
