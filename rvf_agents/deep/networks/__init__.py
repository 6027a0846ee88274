"""Ensembles of networks with frozen priors, as torch modules."""
