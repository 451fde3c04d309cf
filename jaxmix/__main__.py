import sys

from jaxmix.cli import run

sys.exit(run())
