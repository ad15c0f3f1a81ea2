"""Plug-and-play solvers: a data term and a prior, joined by ADMM or by proximal gradient descent."""
