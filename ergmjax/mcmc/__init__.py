"""MCMC kernels and chain drivers that run many chains at once, one in each SIMD lane."""
