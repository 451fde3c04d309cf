import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import jaxmix as jm
from jaxmix.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def write_simulated_tables():
    """Under the names that the commands use."""
    rng = np.random.default_rng(0)

    def table(values, edges, **more):
        counts = np.histogram(values, edges)[0]
        return pd.DataFrame({"lower": edges[:-1], "upper": edges[1:], "count": counts} | more)

    def cars(shift):
        return rng.normal(
            rng.choice([700, 1100, 1500, 1900], 4000, p=[0.5, 0.3, 0.15, 0.05]) + shift, 80
        )

    kg, dollars = np.arange(400, 2300, 50), np.r_[0:100_001:10_000, 150_000, 200_000, np.inf]
    table(cars(0), kg).to_csv("table.csv", index=False)
    years = [table(cars(8 * i), kg, year=2000 + i) for i in range(4)]
    pd.concat(years).to_csv("car_weights_by_year.csv", index=False)
    counties = [table(rng.gamma(1.6, 40_000, 9000), dollars, county=name) for name in "AB"]
    pd.concat(counties).to_csv("incomes.csv", index=False)
    lengths = rng.gamma(150, rng.choice([23, 33, 42, 50, 57], 3000) / 150)
    table(lengths, np.arange(10, 80, 2)).to_csv("lengths.csv", index=False)
    traffic = jm.examples.simulated_traffic(1200)
    traffic.to_csv("traffic.csv", index=False)
    traffic.assign(station=[1, 2] * 600).to_csv("stations.csv", index=False)


@each_page
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks(page, "python"), {})
    pyplot.close("all")
    write_simulated_tables()
    for line in blocks(page, "sh").replace("\\\n", "").splitlines():
        # The batches' own tests start a cluster.
        if line.startswith("jaxmix ") and "--scheduler" not in line:
            assert main(shlex.split(line.partition(" > ")[0], comments=True)[1:]) == 0, line


@each_page
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower().replace("'", "")


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_api_page_has_every_public_name():
    named = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    methods = {*vars(jm.Mixture), *dir(jm.Fit), *dir(jm.Batch)} - {*dir(dict), "problem"}
    assert {name for name in (*jm.__all__, *methods) if name[0] != "_"} <= named
