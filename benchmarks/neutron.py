"""Self-supervised denoising of a measured scan without a truth: the even views against FBP of the odd views.

The odd views' noise is independent of every method's result, so it adds the same amount to each squared error.

    python benchmarks/neutron.py ../shared/data/neutron-stack --picture rods.png
"""

import argparse
import time

import numpy as np
from matplotlib.image import imsave

import pnp

SHARED = {"method": "fbp", "center": 399.1, "slices": "12:20"}
METHODS = {
    "FBP": {},
    "--pre noise2self": {"pre": "noise2self"},
    "--post noise2inverse": {"post": "noise2inverse"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--picture", help="save each method's middle slice here")
    options = parser.parse_args()
    scan, angles = pnp.read_scan(options.folder), np.linspace(0, 2 * np.pi, 376)

    def reconstruct(first, **settings):
        counts = scan.projections[first::2]
        half = pnp.Scan(projections=counts, flats=scan.flats, darks=scan.darks, angles=angles[first::2])
        return pnp.reconstruct(half, pnp.Config(**SHARED, **settings))

    odd, plain, slices = reconstruct(1).volume, None, []
    y, x = np.ogrid[-417:418, -417:418]
    for name, settings in METHODS.items():
        start = time.process_time()
        result = reconstruct(0, **settings)
        error = np.square(result.volume - odd)[:, np.hypot(y, x) < 390].mean()
        plain = plain or error
        print(f"{name:22} squared error {error / plain:.3f} of FBP's, {time.process_time() - start:.0f} core-seconds")
        for note in result.notes:
            if "blind" in note:
                print(note)
        slices.append(result.volume[4])
    if options.picture:
        imsave(options.picture, np.hstack(slices), cmap="gray", vmin=0, vmax=np.quantile(slices[-1], 0.999))


if __name__ == "__main__":
    main()
