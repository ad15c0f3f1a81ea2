"""Tables I to IV of Choi's "Self-supervised Projection Denoising for Low-Dose Cone-Beam CT", on the head phantom.

python benchmarks/noise2self.py --device cuda      # the paper's full size, with the time that the default takes
python benchmarks/noise2self.py --rows 24 --methods default,tiny-paper,bm3d
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import pnp
from denoisers.stabilised import Stabilised
from pnp.simulation.head import UNIFORM, WATER, head_scan

# The peaks are the widths of the paper's display windows: 0.1 of the brightest open beam, and -500 to 900 HU.
VIEW_PEAK, SLICE_PEAK = 0.1, 1.4 * WATER
MATCHED = 0.05, 19.5  # the photons are set so that at this dose the noisy volume scores as the paper's does
SSIM_VIEWS, SSIM_SLICES = 8, 16  # spread evenly; PSNR takes all
RECIPES = {
    "default": {},
    "paper": {"method": "paper"},
    # What ten seconds of a GPU, and half a minute of a processor, can afford of it.
    "short-paper": {"method": "paper", "channels": 32, "blocks": 4, "crop": 192, "steps": 1500, "learning_rate": 1e-3},
    "tiny-paper": {"method": "paper", "channels": 16, "blocks": 2, "crop": 32, "steps": 800, "learning_rate": 3e-3},
}


def psnr(images, reference, peak):
    """The mean over the images."""
    errors = torch.stack([(one - other).square().mean() for one, other in zip(images, reference, strict=True)])
    return float(10 * (peak**2 / errors).log10().mean())


def ssim(images, reference, peak, count):
    chosen = np.unique(((np.arange(count) + 0.5) * len(images) / count).astype(int)).tolist()
    pairs = images[chosen].cpu().numpy(), reference[chosen].cpu().numpy()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.mean(list(pool.map(lambda one, other: pnp.metrics.ssim(one, other, peak), *pairs)))


def now(device):
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--scale", default=1, type=int, help="coarsen views, pixels and voxels by this factor")
    parser.add_argument("--rows", type=int, help="keep only so many of the detector's middle rows")
    parser.add_argument("--methods", default="default", help=f"of {', '.join(RECIPES)} and the image denoisers")
    parser.add_argument("--doses", default="0.05,0.1,0.2,0.4")
    parser.add_argument("--photons", type=float, help="at full dose; by default, matched to the paper's noise")
    parser.add_argument("--seed", default=1, type=int, help="the default was designed on seed 0")
    parser.add_argument("--picture", help="save a slice for each row of the table here")
    options = parser.parse_args()
    device = options.device

    start = now(device)
    scan = head_scan(options.scale, options.rows, options.seed, device)
    A, beam = pnp.Absorption(scan.geometry, scan.grid), scan.beam
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{name}: {scan.geometry.shape} into {scan.grid.shape}, simulated in {now(device) - start:.1f} s", flush=True)

    def fdk(transmission):
        return pnp.fbp(A, transmission.clamp(min=1e-5).log_().neg_())

    def plain(counts, photons):  # half a photon removes the logarithm's bias
        return fdk((counts + 0.5) / (photons * beam))

    def expose(photons):
        return torch.poisson(photons * beam * scan.transmission, torch.Generator(device).manual_seed(options.seed))

    truth, photons = fdk(scan.transmission), options.photons
    if photons is None:
        trial = 2000
        score = psnr(plain(expose(trial), trial), truth, SLICE_PEAK)
        photons = trial * (1 / MATCHED[0] - 1) * 10 ** ((MATCHED[1] - score) / 10)
    counts = expose(photons)
    true_views, full_views, full = scan.transmission * beam, counts / photons, plain(counts, photons)
    z, y, x = (scan.grid.coordinates(axis) - UNIFORM[0][axis] for axis in range(3))
    ball = torch.from_numpy(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2 < UNIFORM[1] ** 2).to(device)
    print(f"{photons:.0f} photons a pixel at full dose. I to IV are against that scan, the rest against no noise.")
    print("dose method       I      II    III    IV | views  volume  SSIM   gain  uniform | train predict FDK, s")
    slices = []

    def report(dose, method, views, volume, before=None, times=()):
        score = psnr(volume, truth, SLICE_PEAK)
        gain = 0 if before is None else score - before
        print(
            f"{dose:4.0%} {method:11} {psnr(views, full_views, VIEW_PEAK):5.1f}",
            f"{ssim(views, full_views, VIEW_PEAK, SSIM_VIEWS):6.3f} {psnr(volume, full, SLICE_PEAK):5.1f}",
            f"{ssim(volume, full, SLICE_PEAK, SSIM_SLICES):6.3f} | {psnr(views, true_views, VIEW_PEAK):5.1f}",
            f"{score:6.1f} {ssim(volume, truth, SLICE_PEAK, SSIM_SLICES):6.3f} {gain:6.1f}",
            f"{float(volume[ball].mean() / truth[ball].mean()) - 1:+8.2%} |",
            *(f"{seconds:6.2f}" for seconds in np.diff(times)),
            f"= {times[-1] - times[0]:.1f}" if times else "",
            flush=True,
        )
        slices.append(volume[len(volume) // 2].cpu())
        return score

    report(1, "truth", true_views, truth)
    for dose in map(float, options.doses.split(",")):
        thinned, flat = pnp.thin(counts, dose, options.seed + 1), (dose * photons * beam)[None, None]
        before = report(dose, "noisy", thinned / (dose * photons), plain(thinned, dose * photons))
        frames = thinned[None] / flat
        for method in options.methods.split(","):
            times = [now(device)]
            if method in RECIPES:
                model = pnp.denoiser("noise2self", **RECIPES[method]).fitted(frames, flat)
            else:
                model = Stabilised(pnp.denoiser(method), frames, flat)
            times.append(now(device))
            denoised = model.predict(frames, flat)[0]
            times.append(now(device))
            volume = fdk(denoised)
            times.append(now(device))
            report(dose, method, denoised * beam, volume, before, times)
    if options.picture:
        from matplotlib.image import imsave

        imsave(options.picture, torch.cat(slices, 1), cmap="gray", vmin=0.5 * WATER, vmax=1.9 * WATER)


if __name__ == "__main__":
    main()
