"""Phantoms, and the scans that a scanner would take of them."""
