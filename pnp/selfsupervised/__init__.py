"""What joins the denoisers that learn from a scan, and any denoiser of projections, to that scan."""
