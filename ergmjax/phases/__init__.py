"""Parameter sweeps, and the analyses of phases and transitions that are built on them."""
