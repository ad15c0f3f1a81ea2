from .preparation import measure as measure
from .preparation import prepare as prepare
from .preparation import survey as survey
