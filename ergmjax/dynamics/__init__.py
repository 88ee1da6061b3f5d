"""The agents' choice process, whose equilibrium is the ERGM."""
