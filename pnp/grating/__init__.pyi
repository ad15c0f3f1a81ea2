from .oneshot import one_shot as one_shot
