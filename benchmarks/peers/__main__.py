"""One peer's whole process: `python -m peers NAME FILE` samples the pickled job and prints it."""

import pickle
import sys
from pathlib import Path

from peers.sampler import load

posterior, request = pickle.loads(Path(sys.argv[2]).read_bytes())
_, points = load(sys.argv[1])(posterior).sample(posterior, request)
draws = posterior.parameters(points)
print(draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)))
