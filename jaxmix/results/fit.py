"""The posterior of one model for one data set."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc

from jaxmix.data.rows import Data, Rows
from jaxmix.execution.attempt import OutputConfig
from jaxmix.execution.backends import LocalBackend
from jaxmix.execution.devices import get_device
from jaxmix.execution.job import Job, check_result_convergence
from jaxmix.inference.convergence import ConvergenceInfo
from jaxmix.model.specification import checked_seed
from jaxmix.posterior.batch import PosteriorBatch
from jaxmix.results import observations, residuals, scores, text
from jaxmix.results.goodness import SCREENING_P_VALUE, Counts, Goodness, replicate
from jaxmix.results.quantities import Quantities
from jaxmix.results.record import Record, describe_failure
from jaxmix.results.refitting import refine_loo
from jaxmix.results.summary import as_draws, with_diagnostics
from jaxmix.results.within_bins import WithinBins

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(Quantities):
    """Draws from a mixture's posterior. Made by `Mixture.fit`.

    Its methods for quantities, such as `quantile` and `gini`, are described in `Quantities`.
    """

    @cached_property
    def posterior(self) -> xr.Dataset:
        """The parameters in the data's own units, over (chain, draw, component) and any terms."""
        parameters = self.record.result.parameters.items()
        return xr.Dataset({n: as_draws(n, v, self.problem.get_labels(n)) for n, v in parameters})

    @cached_property
    def _convergence(self) -> ConvergenceInfo:
        result, ess, device = self.record.result, self.record.options.ess, self.record.device
        return result.convergence or check_result_convergence(
            self.problem.model, self.data, result, ess, device
        )

    @cached_property
    def _prior_descriptions(self) -> dict[str, str]:
        return self.record.priors or self.problem.describe_priors()

    @property
    def converged(self) -> bool:
        """Whether the ESS is reached, R-hat is at most 1.01, and nothing hints at missed mass."""
        return self._convergence.required_length_ratio <= 1 and not self.record.result.status_code

    @property
    def identified(self) -> bool:
        """Whether the components can be told apart. If not, convergence is judged on the CDF."""
        return self.record.result.is_identified

    @property
    def precision(self) -> str:
        """Of the likelihood behind the draws. A fit that float32 would bend moves to float64."""
        return "float64" if self.record.result.float32_error is None else "float32"

    @property
    def diagnostics(self) -> dict[str, float]:
        """The largest R-hat, the smallest bulk and tail ESS, and the number of divergences."""
        divergences = int(self.record.result.is_divergent.sum())
        return self._convergence.diagnostics._asdict() | {"divergences": divergences}

    @property
    def message(self) -> str:
        """Why the fit did not converge, and what to try. Empty if it did."""
        if self.converged:
            return ""
        diagnostics, code = self._convergence.diagnostics, self.record.result.status_code
        return describe_failure(
            self.model, code, diagnostics.r_hat, diagnostics.ess, self.record.options
        )

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Estimates, central intervals and diagnostics.

        After the parameters come each component's `mean` and `sd` at the average covariates. Where
        they apply, so do each separate mode's share of the posterior (`mode_share`), and a fitted
        mass of over 1% beyond the ends of the table (`mass_outside`).
        """
        return with_diagnostics(self.posterior.merge(self._derived), prob)

    @cached_property
    def _derived(self) -> xr.Dataset:
        predictive = self._predictive()
        _, loc, log_scale = (
            coef @ design.matrix.mean(axis=0)
            for coef, design in zip(
                predictive.coefficients, self.problem.designs.values(), strict=True
            )
        )
        with np.errstate(over="ignore"):
            moments = self.problem.family.moments(loc.T, np.exp(log_scale.T))
        found = [
            self._as_draws(name, value.T, self._components)
            for name, value in zip(("mean", "sd"), moments, strict=True)
        ]
        if len(modes := self.record.result.get_mode_shares()) > 1:
            inside = self.record.result.mode[..., None] == np.array(list(modes))
            found.append(as_draws("mode_share", inside, {"mode": list(modes)}))
        if not isinstance(self.data, Rows):
            ends = self.data.lower.min(keepdims=True), self.data.upper.max(keepdims=True)
            outside = -np.expm1(replace(predictive, support=None).log_mass(*ends))
            if outside.mean() > 0.01:
                found.append(self._as_draws("mass_outside", outside[:, 0, 0]))
        return xr.Dataset({array.name: array for array in found})

    def expected_counts(self, prob: float = 0.95) -> pd.DataFrame:
        """Observed against expected counts for each bin, or for a histogram of the rows.

        `expected_lower` and `expected_upper` bound the expected count. `predicted_lower` and
        `predicted_upper` bound the count in a new sample of the same size.
        """
        return self._counts.table(prob)

    def goodness(self) -> Goodness:
        """The deviance of the expected counts, its check, and a check along each covariate."""
        return self._goodness

    @cached_property
    def _goodness(self) -> Goodness:
        goodness = self._counts.goodness(self.problem.dimension - self.overdispersed)
        return Goodness(*goodness[:3], *self._covariate_check)

    def _is_poor(self) -> bool:
        """As `goodness().poor`, but rows that pass easily at one draw are spared the replicates."""
        if isinstance(self.data, Rows):
            best = np.array([self.record.result.log_density.argmax()])
            # A gate's coefficients take few degrees of freedom from the histogram of y.
            deviance, df, *_ = Counts.of(self, best).goodness(self.problem.dimension // 2)
            if chdtrc(df, deviance) > SCREENING_P_VALUE:
                return Goodness(deviance, df, 1.0, *self._covariate_check).poor
        return self._goodness.poor

    @cached_property
    def _covariate_check(self) -> tuple[str | None, float | None]:
        """As the last two fields of `Goodness`."""
        if not (names := self.model.covariates):
            return None, None
        numeric = {name for design in self.problem.designs.values() for name in design.numeric}
        covariates = residuals.encode_covariates(self._covariates, numeric, names)
        if isinstance(self.data, Rows):
            p_values = residuals.check_row_residuals(self._each_row(), self.data, covariates)
        else:
            rng = np.random.default_rng(self.record.seed)
            p_values = residuals.check_table_residuals(self._counts, covariates, rng)
        worst = min(names, key=p_values.__getitem__)
        return worst, min(1.0, len(names) * p_values[worst])

    @cached_property
    def _counts(self) -> Counts:
        return Counts.of(self)

    def replicate(self, seed: int = 0) -> xr.DataArray:
        """For each draw, a new data set like this one: a count a bin, or a value of y a row."""
        rng = np.random.default_rng(checked_seed(seed))
        return replicate(self, rng, self.record.result.mode.shape[1])

    def classify(self, data: Any = None) -> pd.DataFrame:
        """The probability that each row, or an individual in each bin, is of each component.

        Args:
            data: New data, as for `log_predictive_density`; by default, those that were fitted.
        """
        data = self.data if data is None else observations.to_new_data(self, data)
        return observations.classify(self, data)

    def log_predictive_density(self, data: Any) -> pd.Series:
        """The log of the density of held-out data, averaged over the draws.

        Args:
            data: `Rows`, `Bins` or `Tables` with the model's covariates; an array of values; or,
                for a fit to rows, any table that has its column of y.

        Returns:
            A value for one observation of each row or bin; weight them by any counts to sum them.
            It is a log probability for a bin or a censored row, and -inf outside the support.
        """
        new_data = observations.to_new_data(self, data)
        return observations.compute_log_predictive_density(self, new_data)

    def loo(self) -> scores.Score:
        """PSIS-LOO: how well each individual is predicted by a fit to the others."""
        return self._scores["loo"]

    def waic(self) -> scores.Score:
        """WAIC, on the scale of `loo`."""
        return self._scores["waic"]

    @cached_property
    def _scores(self) -> dict[str, scores.Score]:
        return scores.score(self)

    def evidence(self) -> scores.Evidence:
        """The log marginal likelihood of binned data, by importance sampling.

        This adapts the sampler again, so it takes about as long as the fit did.
        """
        return self._evidence

    @cached_property
    def _evidence(self) -> scores.Evidence:
        return scores.evidence(self)

    @cached_property
    def _multinomial(self) -> "Fit":
        """The fit that `overdispersed=False` gives with the same options."""
        return self._refit_multinomial(self.data) if self.overdispersed else self

    def _refit_multinomial(self, data: Data) -> "Fit":
        record, model = self.record, self.model.with_overdispersion(False)
        job = Job(model, record.options, record.seed, LocalBackend([get_device(record.device)]))
        return create_fit(job, data, job.fit_dataset(data, OutputConfig()), 0)

    @cached_property
    def _refined_loo(self) -> scores.Score:
        return refine_loo(self)

    def within_bins(self) -> Quantities:
        """Quantities that keep the table's own shares, and use the mixture only inside each bin."""
        found = WithinBins(self.model, self.data, self.record)
        found._quiet = self._quiet
        return found

    def to_datatree(self, pointwise: bool | None = None) -> xr.DataTree:
        """The posterior, the sampler's statistics, the data and their replicates, for ArviZ.

        Rows also get their log-likelihood. Where that would pass 20 million numbers it is left
        out, and only the first draws are replicated. `pointwise=True` keeps all of both, and
        False neither.
        """
        from jaxmix.results.tree import build_tree

        return build_tree(self, pointwise)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model, priors, data and draws as netCDF, for `jaxmix.load` or ArviZ.

        Of the covariates, only those that the model uses are kept.
        """
        from jaxmix.results.saving import save_fit

        save_fit(self, Path(path).expanduser())

    def plot(self, axes: Any = None, *, log: bool | None = None) -> "Figure":
        """The fit over the histogram, then the gate and the regressions on numeric covariates.

        Each has panels for at most the four that move it most. Draws on `axes` if given, as far as
        they go. The axis of y is logarithmic if `log` is true, or by default where a positive
        family's data span more than a factor of 15.
        """
        from jaxmix.results import pictures

        return pictures.overview(self, axes, log)

    def plot_rootogram(self, axes: Any = None, *, log: bool | None = None) -> "Figure":
        """Each count's square root, hung from that of its expectation. A good fit ends near 0."""
        from jaxmix.results import pictures

        return pictures.one(axes, pictures.rootogram, self, log)

    def plot_gate(self, covariate: str, axes: Any = None) -> "Figure":
        """The weights against a covariate, with their crossings."""
        from jaxmix.results import pictures

        return pictures.one(axes, pictures.gate, self, covariate)

    def plot_regression(
        self, covariate: str, axes: Any = None, *, log: bool | None = None
    ) -> "Figure":
        """Each component's line over the rows, coloured by membership, or over the tables."""
        from jaxmix.results import pictures

        return pictures.one(axes, pictures.regression, self, covariate, log)

    def report(self, path: str | os.PathLike) -> None:
        """Write one self-contained HTML page, with the estimates, the checks and the pictures."""
        from jaxmix.results import report

        report.write(path, report.of_fit(self))

    def __reduce__(self) -> tuple:
        """A copy or a pickle leaves behind all that can be computed again."""
        return Fit, (self.model, self.data, self.record)

    def __repr__(self) -> str:
        return text.as_text(text.fit_sections(self) + text.reading_sections(self))

    def _repr_html_(self) -> str:
        from jaxmix.results import report

        return report.for_notebook(text.fit_sections(self) + text.reading_sections(self), self)


def create_fit(job: Job, data: Data, posterior: PosteriorBatch, row: int) -> Fit:
    """A view of one data set of `posterior`."""
    return Fit(
        job.model, data, Record(posterior.get_result(row), job.options, job.seed, job.device)
    )
