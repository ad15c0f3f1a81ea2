"""Give any release's `insidenet` weights the tensors of today's prior."""

import torch

from denoisers.insidenet.context import Limits
from denoisers.insidenet.prior import WITHIN, GuidedPrior, Layout
from denoisers.network import SHIPPED, read_tensors

Tensors = dict[str, torch.Tensor]

# Format 2's prior saw the guide and the gradient, but no sample of the noise. It was trained beside a guide that
# kept moving; beside a fixed one it would take a broad misfit for noise, and lower the values by 3%.
WITHOUT_NOISE = WITHIN._replace(limits=(Limits(0.003**0.5, 20), Limits(0.003**0.5, 1, 0.4)), width=24)
OF_DENOISER = WITHOUT_NOISE._replace(scales=4, bases=("cosines",) * 10, gain=1.0)
# For each scale, in sigmas: what a denoiser's thresholds gain as a prior, and the guide that halves one.
DEFAULTS = {"log_prior_extras": (0.1, 0.02, 0.01, 0.005), "log_guide_scales": (0.3, 0.15, 0.1, 0.05)}


def layout_of(tensors: Tensors) -> Layout:
    """That of the prior in these tensors. Any that are damaged will not fit it."""
    filters = tensors.get("prior.within.context.filters", torch.empty(0)).shape[:2]
    return next((each for each in (WITHOUT_NOISE, OF_DENOISER) if filters == (each.scales, len(each.limits))), WITHIN)


def renamed(tensors: Tensors) -> Tensors:
    """Under today's names, and without those that only a conversion reads."""
    if any(key.startswith("prior.within.") for key in tensors):
        return tensors
    return {key.replace("prior.", "prior.within."): value for key, value in tensors.items() if key not in DEFAULTS}


def with_prior(tensors: Tensors) -> Tensors:
    """A denoiser's own layers become its prior if it has no other. The coupling of slices is the shipped one."""
    if any(key.startswith("prior.within.") for key in tensors):
        return tensors
    has_prior = any(key.startswith("prior.") for key in tensors)
    with torch.random.fork_rng(devices=[]):
        blank = GuidedPrior(WITHOUT_NOISE if has_prior else OF_DENOISER).within.state_dict(prefix="prior.within.")
    general = read_tensors(SHIPPED / "insidenet-general.safetensors")[0]
    converted = {key: torch.zeros_like(value) for key, value in blank.items()}  # such a context gives features of 1
    converted |= {key: value for key, value in general.items() if key.startswith("prior.between.")}
    shape = converted["prior.within.log_guiding"].shape
    known = {key: torch.tensor(each).log()[:, None, None].expand(4, *shape[1:]) for key, each in DEFAULTS.items()}
    known |= tensors
    if not has_prior and all(key in known and known[key].shape == shape for key in (*DEFAULTS, "log_thresholds")):
        log_thresholds = known["log_thresholds"].cpu().logaddexp(known["log_prior_extras"].cpu())
        converted["prior.within.generators"] = known.get("generators", log_thresholds).clone()
        converted["prior.within.log_guiding"] = -log_thresholds - known["log_guide_scales"].cpu()
        converted["prior.within.log_mixing"].fill_(-14)[:, :, 0, 0] = -log_thresholds
    return converted | renamed(tensors)
