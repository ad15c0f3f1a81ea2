from .oneshot import one_shot as one_shot
from .preparation import measure as measure
from .preparation import prepare as prepare
from .preparation import survey as survey
