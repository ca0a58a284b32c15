"""Many runs: grids of settings and seeds, on processes or a cluster."""
