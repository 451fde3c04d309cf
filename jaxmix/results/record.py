"""All that a fit adds to its model and data."""

from dataclasses import dataclass

from jaxmix.execution.devices import DeviceId
from jaxmix.inference.config import ENGINE_CONFIG, SamplerConfig
from jaxmix.inference.convergence import STATUS_MESSAGES, StatusCode
from jaxmix.model.specification import Specification
from jaxmix.posterior.batch import SamplingResult
from jaxmix.results.advice import suggest_simpler_model


@dataclass(frozen=True)
class Record:
    result: SamplingResult
    options: SamplerConfig
    seed: int
    device: DeviceId | None = None
    """Where the fit ran, and so where its quantities are computed."""
    priors: dict[str, str] | None = None
    """Each prior in words, as a file recorded it. None if they are this release's."""


def describe_failure(
    model: Specification, status_code: int, r_hat: float, ess: float, options: SamplerConfig
) -> str:
    """Why a fit did not converge, and what to try."""
    causes = [STATUS_MESSAGES[StatusCode(status_code)]] if status_code else []
    if not r_hat <= (max_r_hat := ENGINE_CONFIG.convergence.max_r_hat):
        causes.append(f"R-hat is {r_hat:.3f}, not at most {max_r_hat}")
    if not ess >= options.ess:
        causes.append(f"the ESS is {ess:.0f}, short of {options.ess}")
    advice = (
        "Ask for more draws, or leave draws unset."
        if options.draws
        else suggest_simpler_model(model)
    )
    return f"{'; '.join(causes) or 'the components mix too slowly'}. {advice}"
