"""The front door: a model, and the calls that fit it."""

import os
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from jaxmix import backend
from jaxmix.data.bins import Bins
from jaxmix.data.bins_batch import BinsBatch
from jaxmix.data.rows import Data
from jaxmix.errors import ConvergenceWarning, InputError, PoorFitWarning, TooFewData
from jaxmix.execution.attempt import OutputConfig
from jaxmix.execution.job import SINGLE_DATASET_NAME, Job
from jaxmix.execution.progress import progress_bar
from jaxmix.model.specification import Specification, whole_number
from jaxmix.posterior.batch import PosteriorBatch
from jaxmix.readers.rows import to_dataset
from jaxmix.results.batch import Batch
from jaxmix.results.choice import BatchChoice, Choice
from jaxmix.results.comparison import check_criterion, in_doubt, warn_if_doubtful
from jaxmix.results.files import write_csv
from jaxmix.results.fit import Fit, create_fit
from jaxmix.results.format1 import COMPARISON, MANIFEST
from jaxmix.results.memory import MemoryStore
from jaxmix.simulation import simulate


class Options(TypedDict, total=False):
    """Those of `Mixture.fit`."""

    seed: int | None
    ess: int
    chains: int | None
    draws: int | None
    kernel: str
    device: Any
    precision: str
    progress: bool | None


class Mixture(Specification):
    """A mixture of `k` components. It is immutable, and can be fitted to any number of data sets.

    Args:
        k: The number of components.
        family: "normal", "lognormal", "gamma", "weibull", "exponential", "loglogistic", "poisson"
            or "student_t(DF)"; or a list with one for each component.
        weight, loc, scale: Formulas such as "~ x + group". They act on the logits of the weights,
            the locations and the logs of the scales. `scale="shared"` gives all components one.
            `loc="spaced"` spaces the means equally, and "growth" puts them on a growth curve.
        priors: NumPyro distributions by parameter name, in the data's own units. A list gives each
            component its own distribution, fixed value or None. Those left out get defaults that
            are scaled from the data.
        overdispersed: Whether a table's shares scatter about the mixture's by more than sampling.
            With "auto", a table whose multinomial fit fails the goodness-of-fit test gets the
            Dirichlet-multinomial likelihood. `Fit.overdispersed` says which was used.
        prior_version: Of the default priors. 1 gives those of release 0.1.0.
    """

    def fit(
        self,
        data: Data | ArrayLike,
        *,
        seed: int | None = 0,
        ess: int = 1000,
        chains: int | None = None,
        draws: int | None = None,
        kernel: str = "auto",
        device: Any = None,
        precision: str = "float64",
        progress: bool | None = None,
    ) -> Fit:
        """Sample the posterior. A fit that does not converge warns, and is still returned.

        Args:
            data: From `read_bins`, `Bins` or `read_rows`; or an array of values.
            seed: The same seed, version and device give the same draws. None picks one at random.
            ess: Sampling goes on until every parameter's bulk and tail ESS reach this.
            chains: By default as many as suit `ess`.
            draws: Take exactly this many in each chain, whether or not they reach `ess`.
            kernel: "auto" is independence Metropolis-Hastings, with HMC steps where it needs them.
                "nuts", "hmc" and "rwm" make that local step every time, and use independence steps
                only where several modes have mass.
            device: "cpu", "gpu" or a JAX device; by default the CPU, or a GPU for a large job.
                An enclosing `jax.default_device` replaces that default.
            precision: "float64", whatever JAX's global setting is, or "float32" for GPUs with weak
                float64. A data set that float32's rounding would bend is fitted in float64.
            progress: Whether to show a bar on standard error; by default, in a terminal.
        """
        if isinstance(data, Mapping):
            raise InputError(
                "fit takes one data set from read_bins or read_rows; fit_many takes several"
            )
        options = seed, ess, chains, draws, kernel, device, precision
        dataset = to_dataset(data)
        fit = _fit_dataset(Job.from_options(self, {0: dataset}, *options), dataset, progress)
        if not fit.converged:
            warnings.warn(f"the fit did not converge: {fit.message}", ConvergenceWarning, 2)
        return fit

    def fit_many(
        self,
        datasets: Mapping[Any, Data] | Iterable[Data],
        *,
        seed: int | None = 0,
        ess: int = 400,
        chains: int | None = None,
        draws: int | None = None,
        kernel: str = "auto",
        device: Any = None,
        precision: str = "float64",
        progress: bool | None = None,
        out: str | os.PathLike | None = None,
        client: Any = None,
        keep_draws: bool = True,
    ) -> Batch:
        """Fit each of many data sets, on every core or every local device.

        A sequence's data sets are named 0, 1, 2 and so on. Each one's draws depend on the seed and
        its name, not on the others. One that fails gets a status and stops no other. Beside the
        options of `fit`:

        Args:
            datasets: A `BinsBatch`, which is the fastest; or a mapping or sequence of data sets.
            out: A folder. Each fit is saved there as it finishes, and none is held in memory. The
                same call takes up an interrupted run; other data or settings are refused.
            client: A `dask.distributed.Client`, whose workers then do the fitting.
            keep_draws: With False, only summaries and diagnostics are kept. Looking up a fit, or
                asking for a quantity, then computes the draws again from the seed.
        """
        datasets, options = (
            _as_mapping(datasets),
            (seed, ess, chains, draws, kernel, device, precision),
        )
        job = Job.from_options(self, datasets, *options, client=client)
        batch = _fit_datasets(job, datasets, out, keep_draws, progress)
        if not batch.converged.all():
            warnings.warn(f"{batch}. Its summary() gives the causes.", ConvergenceWarning, 2)
        if message := batch._describe_poor_fits():
            warnings.warn(message, PoorFitWarning, 2)
        return batch

    def choose_k(
        self,
        data: Data | ArrayLike,
        *,
        smallest: int = 1,
        criterion: str = "auto",
        **options: Unpack[Options],
    ) -> Choice:
        """Fit each k from `smallest` to this model's, and choose the smallest that is good enough.

        That is the smallest within noise of the best, as `compare` judges it. A k that the data
        are too few to support is left out. On large data, one that is plainly too many gets fewer
        attempts to converge. With `overdispersed="auto"`, the largest k decides the likelihood for
        all. `options` are those of `fit`.
        """
        given: Any = (Mixture.fit.__kwdefaults__ or {}) | options
        progress, fits = given.pop("progress"), dict[int, Fit]()
        dataset = to_dataset(data)

        def fit(model: Mixture, allow_early_stop: bool) -> Fit:
            job = Job.from_options(model, {0: dataset}, **given)
            job = replace(
                job,
                options=replace(job.options, allow_early_stop=allow_early_stop),
                overdispersed={SINGLE_DATASET_NAME: fits[max(fits)].overdispersed} if fits else {},
            )
            return _fit_dataset(job, dataset, progress)

        for model in self._down_to(smallest, criterion):
            try:
                fits[model.k] = fit(model, allow_early_stop=model.k > smallest)
            except TooFewData:
                if model.k == smallest:
                    raise
        choice = Choice(fits, criterion)
        while again := [k for k in in_doubt(choice.table) if fits[k].record.result.stopped_early]:
            fits |= {k: fit(self.with_k(k), allow_early_stop=False) for k in again}
            choice = Choice(fits, criterion)
        warn_if_doubtful(choice.table)
        return choice

    def choose_k_many(
        self,
        datasets: Mapping[Any, Data] | Iterable[Data],
        *,
        smallest: int = 1,
        criterion: str = "auto",
        out: str | os.PathLike | None = None,
        client: Any = None,
        **options: Unpack[Options],
    ) -> BatchChoice:
        """`choose_k` for each of many data sets, with the options of `fit_many`.

        `out` gets a batch for each k, in the folders k1, k2 and so on, and comparison.csv.
        """
        given: Any = (Mixture.fit_many.__kwdefaults__ or {}) | options | {"client": client}
        _, keep_draws, progress = map(given.pop, ("out", "keep_draws", "progress"))
        datasets, batches, overdispersed = _as_mapping(datasets), {}, dict[Hashable, bool]()
        root = None if out is None else Path(out).expanduser()
        if root:
            from jaxmix.results.directory import check_choice_directory

            check_choice_directory(root, Job.from_options(self, datasets, **given), datasets)
        for model in self._down_to(smallest, criterion):
            job = replace(Job.from_options(model, datasets, **given), overdispersed=overdispersed)
            batch = _fit_datasets(
                job, datasets, root and root / f"k{model.k}", keep_draws, progress
            )
            batches[model.k], table = batch, batch.summary()
            decided = zip(batch, table["overdispersed"], strict=True)
            overdispersed = overdispersed | dict(compress(decided, table["status"] != "failed"))
        choice = BatchChoice(batches, criterion)
        if root:
            write_csv(root / COMPARISON, choice.table)
        warn_if_doubtful(choice.table)
        return choice

    def _down_to(self, smallest: int, criterion: str) -> list["Mixture"]:
        check_criterion(criterion)
        smallest = whole_number("smallest", smallest, 1, self.k)
        return [self.with_k(k) for k in range(self.k, smallest - 1, -1)]

    def mode(self, data: Data | ArrayLike, *, seed: int = 0, device: Any = None) -> xr.Dataset:
        """The parameters at the posterior's highest mode, without sampling.

        The density is that of the logits, the locations and the logs of the scales.
        """
        return backend.mode(self, to_dataset(data), seed, device)

    def logdensity(
        self, data: Data | ArrayLike, *, seed: int = 0, device: Any = None
    ) -> backend.LogDensity:
        """The log posterior as a pure JAX function, a start, and the map to named parameters."""
        return backend.logdensity(self, to_dataset(data), seed, device)

    def simulate(
        self,
        parameters: Mapping[str, Any],
        n: int = 1,
        *,
        at: Any = None,
        edges: Any = None,
        seed: int = 0,
    ) -> Any:
        """Simulated `Rows`, with the column `component`; or with `edges`, counts in bins.

        Those are `Bins`, or with `at`, `Tables`.

        Args:
            parameters: Values by name, as in `Fit.posterior` without its chains and draws.
            n: The number of values; with `at`, the number for each of its rows.
            at: A table of covariates, which a model with formulas needs.
            edges: Values beyond the outermost go unseen, so make those infinite to count all.
        """
        return simulate(self, parameters, n, at, edges, seed)


def _fit_dataset(job: Job, data: Data, progress: bool | None) -> Fit:
    with progress_bar(progress) as report:
        posterior = job.fit_dataset(data, OutputConfig(), report)
    return create_fit(job, data, posterior, 0)


def _fit_datasets(
    job: Job,
    datasets: Mapping,
    out: str | os.PathLike | None,
    keep_draws: bool,
    progress: bool | None,
) -> Batch:
    names = datasets.names if isinstance(datasets, BinsBatch) else list(datasets)
    if out is None:
        store: Any = MemoryStore(job, datasets, names, keep_draws)
    elif keep_draws:
        from jaxmix.results.directory import DirectoryStore

        store = DirectoryStore(Path(out).expanduser(), job, datasets, names)
        job = store.job
    else:
        raise InputError("out= saves every fit's draws, so it cannot take keep_draws=False")
    index, output = store.get_unfinished(), OutputConfig(keep_draws, check_goodness=True)
    results = job.fit_datasets(store.datasets, names, index, output)
    done_count = len(names) - len(index)
    with progress_bar(progress) as report, closing(results), closing(store):
        for result in results:
            if isinstance(result, PosteriorBatch):
                result = _flag_poor_fits(job, store.datasets, names, result)
            store.add_result(result)
            done_count += len(result.dataset_index)
            report(f"Fitted {done_count:,} of {len(names):,}", done_count / len(names))
    return store.build_batch()


def _flag_poor_fits(
    job: Job, datasets: Mapping, names: Sequence[Hashable], posterior: PosteriorBatch
) -> PosteriorBatch:
    """For rows, and for tables with covariates. The engine checks single tables itself."""
    if isinstance(datasets, BinsBatch) or posterior.draws is None:
        return posterior

    def check_fit(row: int) -> float:
        if not isinstance(data := datasets[names[posterior.dataset_index[row]]], Bins):
            with suppress(InputError):
                return create_fit(job, data, posterior, row)._is_poor()
        return np.nan

    poor, rows = posterior.poor.copy(), np.flatnonzero(np.isnan(posterior.poor))
    poor[rows] = list(map(check_fit, rows.tolist()))
    return replace(posterior, poor=poor)


def _as_mapping(datasets: Any) -> Mapping:
    if (
        not isinstance(datasets, Iterable)
        or isinstance(datasets, str)
        or hasattr(datasets, "columns")
    ):
        raise InputError("fit_many takes a mapping or a list of data sets, as by= gives")
    return datasets if isinstance(datasets, Mapping) else dict(enumerate(datasets))


def load(path: str | os.PathLike) -> Any:
    """The `Fit` that `Fit.save` wrote to a file, or the `Batch` that `out=` wrote to a folder.

    A folder from `choose_k_many` gives its `BatchChoice`. No code in the file is run.
    """
    from jaxmix.results.directory import DirectoryReader, find_choice_directories
    from jaxmix.results.saving import load_fit

    path = Path(path).expanduser()
    if not path.is_dir():
        return load_fit(path, Mixture)
    directories = find_choice_directories(path)
    if directories and not (path / MANIFEST).exists():
        batches = {k: DirectoryReader(d, Mixture).build_batch() for k, d in directories.items()}
        return BatchChoice(batches, "auto")
    return DirectoryReader(path, Mixture).build_batch()
