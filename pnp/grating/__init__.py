"""Grating interferometry: from phase-stepping counts to the signals that are reconstructed."""
