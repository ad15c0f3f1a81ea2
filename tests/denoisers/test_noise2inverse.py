import torch
import torch.nn.functional as F

import pnp


def test_it_learns_noise_that_its_first_weights_do_not_know(phantom):
    truth = torch.from_numpy(phantom[32:96, 32:96]).expand(4, -1, -1)
    white = torch.randn(3, 4, 64, 64, generator=torch.Generator().manual_seed(0))
    inputs, targets, unseen = truth + 0.25 * F.avg_pool2d(white, (1, 7), 1, (0, 3))  # streaks along the rows
    start = pnp.denoiser("noise2inverse")
    before = start(unseen, 0.09)
    model = start.fitted(inputs, targets, 0.09, steps=20)
    assert pnp.metrics.psnr(model(unseen), truth) > pnp.metrics.psnr(before, truth) + 0.5
    assert torch.equal(start(unseen, 0.09), before)
