"""Plots, pages and notebooks."""

from html.parser import HTMLParser

import arviz
import numpy as np
import pytest
from helpers import histogram
from matplotlib import pyplot
from matplotlib.text import Text
from scipy import integrate

import jaxmix as jm
from jaxmix.cli import main

NAMES = ["<script>alert(1)</script>", "=1+1", "$x_1$", "../a", r"$\frac$"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def bars(axes):
    """The left, right, bottom and top of each."""
    found = [c for c in axes.collections if c.get_label() in ("observed", "bin, cut off")]
    corners = np.vstack([c.get_paths()[0].vertices for c in found]).reshape(-1, 5, 2)
    corners = corners[np.argsort(corners[:, 0, 0])]
    return corners[:, 0, 0], corners[:, 2, 0], corners[:, 0, 1], corners[:, 1, 1]


def test_the_fit_over_unequal_bins(car_fit):
    (axes,) = car_fit.plot().axes
    left, right, _, top = bars(axes)
    np.testing.assert_allclose((right - left) * top * 583_333, car_fit.data.count)
    mixture, *components = axes.lines
    np.testing.assert_allclose(sum(line.get_ydata() for line in components), mixture.get_ydata())


def test_open_bins_on_a_log_axis():
    edges = [0, 1, 2, 5, 10, 20, 50, 100, np.inf]
    bins = histogram(np.random.default_rng(0).lognormal(2.3, 1.2, 3000), edges)
    fit = jm.Mixture(1, family="lognormal").fit(bins)
    (axes,) = fit.plot().axes
    left, right, _, top = bars(axes)
    assert axes.get_xscale() == "log" and fit.plot(log=False).axes[0].get_xscale() == "linear"
    np.testing.assert_allclose(np.log(right / left) * top * 3000, bins.count)
    y, density = axes.lines[0].get_data()
    assert integrate.trapezoid(density, np.log(y)) == pytest.approx(1, abs=0.01)


def test_the_rootogram_hangs_each_count_from_its_expectation(car_fit):
    _, _, bottom, top = bars(car_fit.plot_rootogram().axes[0])
    np.testing.assert_allclose(top**2, car_fit.expected_counts()["expected"])
    np.testing.assert_allclose((top - bottom) ** 2, car_fit.data.count)


def test_gates_and_regressions_on_the_callers_axes(full_fit):
    figure, own = pyplot.subplots(3)
    assert full_fit.plot(own) is figure
    assert own[1].get_xlabel() == own[2].get_xlabel() == "x"
    np.testing.assert_allclose(sum(line.get_ydata() for line in own[1].lines[:3]), 1)
    for j, line in enumerate(own[2].lines):
        x, y = line.get_data()
        np.testing.assert_allclose(np.log(y), 2 * j + 0.05 * x, atol=0.1)
    figure.canvas.draw()
    with pytest.raises(ValueError, match="not a numeric covariate"):
        full_fit.plot_regression("g")


def test_arviz_plots_the_tree(car_fit, traffic_fit):
    for fit in (car_fit, traffic_fit):
        tree = fit.to_datatree()
        assert tree["posterior_predictive"].keys() == tree["observed_data"].keys()
        arviz.plot_ppc_dist(tree, num_samples=5, kind="ecdf")
        assert any(axes.lines for axes in pyplot.gcf().axes)
        arviz.plot_trace(tree, var_names=["loc"])
        assert any(axes.lines for axes in pyplot.gcf().axes)
        assert len(arviz.summary(tree, var_names=["loc"])) == fit.model.k


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def assert_plain(figure, names):
    figure.canvas.draw()
    for name in names:
        found = [text for text in figure.findobj(Text) if text.get_text() == name]
        assert found and not any(text.get_parse_math() for text in found)


def test_a_page_stands_alone(car_fit, tmp_path):
    car_fit.report(tmp_path / "cars.html")
    for html in ((tmp_path / "cars.html").read_text(), car_fit._repr_html_()):
        page = Page(html)
        assert "far too narrow" in page.text and "loc[3]" in page.text
        assert page.sources and all(s.startswith("data:image/png") for s in page.sources)
    assert not pyplot.get_fignums()


@pytest.mark.slow
def test_names_stay_plain_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    y, by, x = NAMES[0], NAMES[1], NAMES[2]
    table = jm.examples.simulated_traffic(1000).set_axis([y, x], axis=1)
    table.assign(**{by: NAMES * 200}).to_csv("t.csv", index=False)
    flags = ["-k", "2", "--y", y, "--by", by, "--weight", f"~ `{x}`", "--loc", f"~ `{x}`"]
    assert main(["fit", "t.csv", *flags, "--out", "o/o", "--report", "r.html"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("'=1+1,") and lines[2].startswith("'=1+1,")
    files = {path.parent.as_posix() for path in tmp_path.rglob("*.nc")}
    assert files == {(tmp_path / "o/o/fits").as_posix()}

    batch = jm.load("o/o")
    fit = batch["../a"]
    fit.report("f.html")
    pages = [(tmp_path / name).read_text() for name in ("r.html", "f.html")]
    for html in [*pages, batch._repr_html_(), fit._repr_html_()]:
        page = Page(html)
        assert "script" not in page.tags and y in page.text and x in page.text
    assert_plain(batch.plot(), NAMES)
    assert_plain(fit.plot(), [y, x])
    assert_plain(jm.plot_comparison(jm.compare(dict.fromkeys(NAMES, fit))), NAMES)


@pytest.mark.slow
def test_of_many_covariates_the_strongest_are_shown():
    rng = np.random.default_rng(0)
    x = dict(zip("abcdef", rng.normal(size=(6, 300)), strict=True))
    y = rng.normal(np.array([0, 4, 0.1, -3, 1, 2]) @ list(x.values()))
    x["b"] *= 1000
    fit = jm.Mixture(1, loc="~ a + b + c + d + e + f").fit(jm.read_rows(x | {"y": y}, y="y"))
    assert [axes.get_xlabel() for axes in fit.plot().axes] == ["y", "b", "d", "f", "e"]


def test_a_batch_shows_its_gates(tmp_path):
    table = jm.examples.simulated_traffic(1200).assign(road="A1", lane=[1, 2] * 600)
    lanes = jm.read_rows(table, y="speed", by=["road", "lane"])
    batch = jm.Mixture(2, weight="~ occupancy").fit_many(lanes)
    (axes,) = batch.plot_gate("occupancy", "A1, 2").axes
    assert (axes.get_title("left"), axes.get_xlabel()) == ("A1, 2", "occupancy")
    batch.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "crossing_lower" in page and "fitted to speed" in page and page.count("<img") == 2
    with pytest.raises(KeyError, match="begin"):
        batch["A1"]
