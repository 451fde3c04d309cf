"""Index arrays for subsets and blocks of rows."""

import numpy as np
import pandas as pd


def find_distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, which equal rows share; and for each code, the index of one of its rows."""
    codes = pd.DataFrame(matrix).groupby([*range(matrix.shape[1])], sort=False).ngroup().to_numpy()
    representatives = np.empty(codes.max() + 1, int)
    representatives[codes] = np.arange(len(codes))
    return codes, representatives


def select_evenly(count: int, total: int) -> np.ndarray:
    """`count` indices into `total` items, from the first to the last."""
    return np.linspace(0, total - 1, count).astype(int)


def split_into_blocks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))
