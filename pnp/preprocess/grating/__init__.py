"""The stepping curves of a grating interferometer: retrieval, unwrapping, drift and calibration."""
