"""Reconstructed slices: reading them, denoising them, writing them back and scoring them."""
