"""The equilibrium distribution, by enumeration and by population annealing."""
