"""Noisy reconstructions beside their truth, as the INSIDEnet paper trains and tests on."""

from typing import Any

import torch

from operators.absorption import Absorption
from operators.fbp import fbp
from operators.phase import DifferentialPhase
from pnp.config.simulation import Simulation
from pnp.preprocess.grating.retrieval import retrieve
from pnp.preprocess.grating.unwrapping import phase_per_slope, unwrap
from pnp.simulation.breast import breast
from pnp.simulation.scanner import Scanner


def breast_pairs(settings: Simulation, seed: int, device: torch.device | str = "cpu") -> dict[str, Any]:
    """(noisy FBP, truth) in 1/mm for "phase" and "absorption", and `Tissue` "labels"; all are (slice, y, x)."""
    if settings.scan != "stepping":
        raise ValueError(f'Pairs are made from phase stepping, but scan = "{settings.scan}".')
    scanner = Scanner(settings, seed, device)
    phantom = breast(settings, seed, device, scanner.margin)
    truth = phantom.binned(scanner.grid)
    signals = retrieve(
        scanner.counts(phantom),
        scanner.flats(),
        step_phases=scanner.flat_phases,
        reference_positions=(0, settings.views),
    )
    transmission = signals.transmission.clamp(min=0.5 / (settings.steps * scanner.intensity))  # half a photon
    absorption, variance = -transmission.log(), signals.transmission_variance / transmission**2
    phase = signals.differential_phase
    factor, _ = phase_per_slope(phase, absorption, variance)
    phase = unwrap(phase, absorption, variance, factor)
    return {
        "phase": (
            fbp(DifferentialPhase(scanner.geometry, scanner.grid, scanner.sensitivity), phase),
            truth.volumes["phase"],
        ),
        "absorption": (fbp(Absorption(scanner.geometry, scanner.grid), absorption), truth.volumes["absorption"]),
        "labels": truth.labels,
    }
