from .exchange import write_scan as write_scan
from .output import atomic as atomic
from .output import check_output as check_output
from .output import check_volume as check_volume
from .volumes import volume_writer as volume_writer
