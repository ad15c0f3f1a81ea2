"""Solvers by name. Nothing is imported until it is asked for."""

METHODS = {
    "admm": "pnp.solvers.admm:ADMM",
    "pgd": "pnp.solvers.pgd:PGD",
}
