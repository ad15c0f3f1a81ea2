from .exchange import write_scan as write_scan
from .output import atomic as atomic
from .output import check_output as check_output
from .reader import read_scan as read_scan
from .settings import complete as complete
from .volumes import volume_writer as volume_writer
