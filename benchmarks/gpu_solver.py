"""INSIDEnet and a default reconstruction on a GPU, at the INSIDEnet paper's size: python benchmarks/gpu_solver.py"""

from pathlib import Path

import torch
from timing import best_time

import pnp
from pnp.simulation.breast import breast
from pnp.simulation.scanner import Scanner

print(torch.cuda.get_device_name())
image = torch.randn(1536, 1536, device="cuda")
for name in ("insidenet", "insidenet-gated", "unet"):
    network = pnp.denoiser(name)
    print(f"{name}, 1536 x 1536: {1e3 * best_time(lambda: network(image, 1.0), 20):.1f} ms", flush=True)  # noqa: B023

settings = pnp.Simulation.load(Path(__file__).parents[1] / "configs" / "simulate-insidenet.toml")
scanner = Scanner(settings, seed=21, device="cuda")
phantom = breast(settings, 21, "cuda", scanner.margin)
truth = phantom.binned(scanner.grid).volumes["phase"]
signals = scanner.signals(phantom, ["absorption", "phase"])
del phantom
# The variance of a phase retrieved from these steps, as Gaussian noise on the unwrapped signal.
weights = settings.steps * scanner.intensity * torch.exp(-signals["absorption"]) * scanner.visibility**2 / 2
phase = signals["phase"] + torch.randn_like(weights) * weights.rsqrt()
A = pnp.DifferentialPhase(scanner.geometry, scanner.grid, scanner.sensitivity)
defaults, results = pnp.Config().model_dump(include={"depth", "iterations"}), []
pnp.admm(A, phase, weights=weights, **defaults | {"iterations": 1})  # compiles the kernels
seconds = best_time(lambda: results.append(pnp.admm(A, phase, weights=weights, **defaults)), 1, warm_up=False)
(result,) = results
print(f"Differential phase, {A.geometry.shape} into {A.grid.shape}: {seconds:.1f} s, {len(result.history)} iterations")
print(f"  of which {seconds - result.history[-1].seconds:.1f} s set-up; converged: {result.converged}")
print(f"  {torch.cuda.max_memory_allocated() / 1e9:.0f} GB at most")
for name, volume in (("FBP", pnp.fbp(A, phase)), ("ADMM", result.volume)):
    print(f"  {name}: {pnp.metrics.psnr(volume[::4], truth[::4]):.1f} dB")
