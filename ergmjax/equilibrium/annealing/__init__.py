"""Estimates the equilibrium of a model that is too large to enumerate, by population annealing along several paths.

Population annealing is described by Hukushima and Iba (2003) and by Machta (2010). This package uses these terms:

- A *particle* is one weighted graph. A *population* is a fixed number of particles that are resampled together.
- A *family* is the set of descendants of one initial particle.
- A *reference* is a dyad-independent distribution, whose partition function is known, at which a population starts.
- A *path* is the set of populations that anneal from one reference to one point, which is one coefficient vector.
- A *candidate mode* is a graph that may be the centre of a mode of the model. An *excitation* toggles one of its dyads.
- A *seeded* population starts from a reference that is concentrated on a candidate mode.
- The *mass* of a set of graphs is its partial partition function: the sum of their unnormalized probabilities.
"""
