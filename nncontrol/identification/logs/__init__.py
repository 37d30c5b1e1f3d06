"""Reading measurements from files as users have them."""

from nncontrol.identification.logs.formats import read_table
from nncontrol.identification.logs.log import Log, read_log

__all__ = ["Log", "read_log", "read_table"]
