"""Projection denoising that learns from the scan itself, after Batson and Royer (2019) and Choi."""
