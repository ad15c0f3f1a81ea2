"""The solvers' constants, with their reasons. They were set on the benchmarks' development objects."""

# No ray counts more than this many typical rays through the object. Those that graze or miss it have little noise,
# so the voxels' error dominates them; trusting them fully gives worse images and a far slower solve.
MOST_WEIGHT = 2.0
WILD_WEIGHT = 300  # times the median: a few weights beyond this must not set what is typical
OUTLIER = 3.0  # in the misfit's root mean square: a ray further than this from the guide pulls no harder
GRAZING = 0.25  # the voxels' error in a differential phase, as a share of its second difference along the row
BACKGROUND_WIDTH = 8  # columns: the standard deviation of the Gaussian that finds a residual's smooth part
BACKGROUND_POWER = 2  # times what noise gives that part: from here it leaves the data, and from twice this in full
MISSING_MASS = 0.03  # the share of the projections' sum that FBP leaves out if the object goes on beyond the grid

WEDGE = 20  # degrees: a gap between the views that makes a scan one of limited angle
DENSE = 0.7  # views for each voxel across the grid, from which on a scan counts as fully sampled
SPARSE = 0.5  # of those, below which the gaps between views hide patterns, as a missing wedge does
# A denoiser without a guide can't tell edges from streaks, and with few views smoothing costs more. So its sigma is
# multiplied by the scan's share of a fully sampled one's views, to this power.
UNGUIDED, UNGUIDED_POWER = 1.15, 0.6
AIR_PULL = 0.5  # the share of a value that the prior takes off where a sparse or limited-angle scan shows air

# The guide's misfit, and with it sigma, falls from stage to stage until noise is all that is left.
# Each further stage lets the guide's own noise vouch for itself once more, so they end as soon as that happens.
MOST_GUIDES = 4
IMPROVED = 0.8  # of the last stage's misfit
LAST_GUIDED = 0.85  # of its strength in the last stage. It costs 0.1 dB, and a faint lesion then keeps over half
GUIDE_ITERATIONS = 20  # at most, in a stage that only makes a guide
SIGMA_ITERATIONS = 4  # the same, if the denoiser takes no guide and the stage only measures sigma
GUIDE_CLOSE, CLOSE = 0.06, 0.02  # in sigmas: the residual at which a stage ends
CLOSER = 3  # times, if the problem is ill-conditioned, since there a small residual hides a large error

EASED_WAVELENGTH = 24  # voxels: while a guide is made, ADMM's penalty may be lower on patterns longer than this
LEASH = 100  # in sigmas: what momentum adds in iteration k is at most LEASH / k ** 1.1, so its sum is finite
SWING = 1.4  # times the smallest residual so far: from then on, ADMM's prox forgets its last direction
BLOWN_UP = 10  # times the smallest residual so far, or the first estimate's size
