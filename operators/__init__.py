"""Geometries, differentiable projection operators and filtered backprojection."""
