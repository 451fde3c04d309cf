"""What to try after a failure, limited to what applies to the model at hand."""

from jaxmix.model.specification import Specification


def suggest_simpler_model(model: Specification) -> str:
    """For chains that do not mix, or components that are not identified."""
    options = ["fewer components"] * (model.k > 1) + ["fewer terms"] * bool(model.covariates)
    scaled = [family for family in model.families if family.scaled]
    has_own_scales = len(scaled) > 1 and not model.shared_scale and model.name("scale") == "scale"
    if has_own_scales and len({family.positive for family in scaled}) == 1:
        options.append('scale="shared" (--scale shared)')
    has_free_means = not model.curve and model.name("loc") == "loc"
    if has_free_means and model.k > 2 and isinstance(model.family, str):
        options.append('loc="spaced" or "growth" (--loc)')
    return _format_options([*options, "tighter priors"])


def suggest_richer_model(model: Specification, is_binned: bool) -> str:
    """For a poor fit to the distribution of y."""
    options = ["more components"]
    options += ["untied parameters"] * bool(model.shared_scale or model.curve)
    options += ["another family"] * (not model.families[0].discrete)
    if is_binned and model.overdispersed is False:
        options.insert(0, "overdispersed=True (--overdispersed)")
    return _format_options(options)


def _format_options(options: list[str]) -> str:
    return f"Try {', '.join(options[:-1])}{', or ' * (len(options) > 1)}{options[-1]}."
