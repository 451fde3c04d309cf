"""The exponential family: `loc` is the log of the mean. It is a Weibull whose scale is 1."""

from jaxmix.families.weibull import Weibull


class Exponential(Weibull):
    name, scaled = "exponential", False
