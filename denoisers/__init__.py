"""The denoiser registry, each denoiser, noise estimation and the shipped weights."""
