"""The errors and the warnings that jaxmix raises."""


class InputError(ValueError):
    """The data, the model or a setting cannot be used. The message gives the cause."""


class TooFewData(InputError):
    """The data cannot support so many components."""


class PriorWarning(UserWarning):
    """A quantity depends on the prior and the family more than its interval shows."""


class ConvergenceWarning(UserWarning):
    """A fit ended without converging, so its draws may not describe the posterior."""


class PoorFitWarning(UserWarning):
    """The model does not fit some data sets of a batch, so their intervals are too narrow."""
