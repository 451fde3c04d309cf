"""What follows the counties' fits, against the fits. First calls include compilation."""

import time
from typing import Any

import workloads
from races import Options

import jaxmix as jm

QUESTIONS = {
    "Medians": lambda batch: batch.quantile(0.5),
    "Ginis": jm.Batch.gini,
    "Goodness of fit": jm.Batch.goodness,
    "LOO": jm.Batch.loo,
}


def for_counties(options: Options) -> dict[str, Any]:
    kind, tables = workloads.counties(options.tables)
    began = time.perf_counter()
    batch = jm.Mixture(3, family="lognormal").fit_many(tables, device=options.device)
    rows = [{"Step": "The fits", "Seconds": time.perf_counter() - began}]
    for name, question in QUESTIONS.items():
        began = time.perf_counter()
        question(batch)
        rows.append({"Step": name, "Seconds": time.perf_counter() - began})
    return {"title": f"Answers for {len(tables):,} {kind} counties", "rows": rows}
