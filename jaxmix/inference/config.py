"""The user's options and the engine's tuning constants."""

from dataclasses import dataclass, field

from jaxmix.model.initialization import InitializationConfig
from jaxmix.model.relabeling import RelabelingConfig


@dataclass(frozen=True)
class SamplerConfig:
    """The options of one call to `fit` or `fit_many`."""

    ess: int
    chains: int
    draws: int | None
    kernel: str
    precision: str = "float64"
    allow_early_stop: bool = False
    """Whether to stop retrying a costly posterior whose components are not identified."""


@dataclass(frozen=True)
class OptimizerConfig:
    adam_steps: int = 12
    adam_learning_rate: float = 0.04
    max_step: float = 0.5
    """In any coordinate. The coordinates have a scale of about 1."""
    tolerance: float = 1e-3
    """A start has converged when its quadratic model predicts a smaller increase, in nats."""


@dataclass(frozen=True)
class SearchConfig:
    """Differences of log density and log mass are in nats."""

    max_modes: int = 16
    max_starts: int = 64
    """In a round."""
    perturbed_fraction: float = 0.75
    """Of a round's starts, once a mode is known."""
    base_steps: int = 60
    steps_per_dimension: int = 10
    base_rounds: int = 24
    max_rounds_without_mode: int = 4
    min_improvement: float = 0.5
    duplicate_tolerance: float = 0.1
    min_best_mode_count: int = 3
    """The search goes on until this many starts have reached the highest mode."""
    max_log_density_gap: float = 30.0
    """Lower modes serve only as parents of new starts."""
    max_log_mass_gap: float = 14.0
    """Lighter modes get no proposal component."""
    unimodal_log_mass_gap: float = 8.0
    min_order_margin: float = 2.5
    """In sds: how far an isolated mode is from the boundary of the ordered region."""
    max_log_density_excess: float = 1.0
    """A chain that rises further above the best mode shows that the search missed one."""
    min_log_scale_for_adam: float = -5.0
    """Standardised. Adam's steps carry a narrower component off its data."""
    newton_steps: int = 8
    max_curvature_ratio: float = 4.0
    """Between a subsample and all the rows, for each observation and in every direction."""


@dataclass(frozen=True)
class PilotConfig:
    """A short first attempt, for small multinomial models that fit their table."""

    start_count: int = 16
    step_count: int = 48
    min_best_mode_count: int = 6
    max_dimension: int = 12
    max_log_density_deficit: float = 1.0
    """In nats for each occupied bin and each two parameters, below the saturated model. A model
    that fits its table leaves little for another mode to gain."""


@dataclass(frozen=True)
class LaplaceConfig:
    scale_factor: float = 1.01
    student_t_weight: float = 0.02
    min_relative_ess: float = 0.9
    """Of the importance weights; from here the sampler needs no local steps."""
    max_skewness: float = 1.5
    """The sd of the log density's cubic term, in nats, beyond which no transform will do."""
    max_skew_dimension: int = 24
    """The transform costs the cube of the dimension for each draw."""
    negligible_cost: int = 2_000_000
    """Nanoseconds, below which third derivatives are always measured."""
    difference_step: float = 0.25


@dataclass(frozen=True)
class AdaptationConfig:
    min_relative_ess_no_adaptation: float = 0.65
    min_relative_ess_no_tempering: float = 0.2
    initial_inverse_temperature: float = 0.1
    final_inverse_temperature: float = 0.7
    """Below 1: a proposal that is too wide costs little, and a narrow one traps chains."""
    initial_student_t_weight: float = 0.1
    student_t_weight: float = 0.25
    candidate_count: int = 1024
    max_particles: int = 64
    snapshots_per_dimension: int = 48
    """Particle positions that are recorded in a round."""
    history_length: int = 3
    """The rounds whose points are kept."""
    tempered_schedule: tuple[int, int, int] = (5, 7, 2)
    """On a first attempt: the heating rounds, all the rounds, and the steps for each snapshot."""
    schedule_increments: tuple[int, int, int] = (2, 3, 2)
    """What each effort level adds to those."""
    untempered_rounds: int = 3
    fixed_component_count: int = 8
    """Components that stay at the heaviest modes, so that none is forgotten."""
    fixed_component_weight: float = 0.12
    new_component_count: int = 5
    new_component_count_untempered: int = 2
    new_component_weight: float = 0.2
    min_component_weight: float = 1e-3
    em_steps: int = 2
    heating_em_steps: int = 1
    """While the temperature still changes, a closer fit would be discarded in the next round."""
    learning_rate: float = 0.8
    """Of the particles' step sizes."""
    reweighting_rate: float = 0.4
    """How far the final weights move towards the components' shares of the posterior."""


@dataclass(frozen=True)
class SamplingConfig:
    min_draws: int = 256
    """In each chain: what it takes for the worst of a dozen R-hats to fall below 1.01."""
    min_draws_many_chains: int = 192
    many_chains: int = 8
    """From this many chains, R-hat is less noisy."""
    draws_per_ess: float = 1.5
    draws_per_large_ess: float = 1.25
    large_ess: int = 10_000
    """From here, the estimate of the ESS is less noisy."""
    period: int = 16
    """The independence steps between local steps."""
    tuning_steps: int = 16
    learning_rate: float = 0.6
    thinning_by_relative_ess: tuple[tuple[float, int], ...] = ((0.15, 8), (0.04, 16), (0.0, 32))
    """The first thinning, for a proposal above each relative ESS."""
    smooth_thinning_by_relative_ess: tuple[tuple[float, int], ...] = ((0.65, 2), (0.3, 4))
    """Likewise, on a first attempt at a unimodal posterior."""
    min_relative_ess_one_local_step: float = 0.01
    extra_local_steps: int = 4
    """In each period, below that relative ESS."""
    max_growth: int = 8
    """The factor by which a first attempt may lengthen its chains. It doubles with each effort."""
    effort_levels: tuple[int, ...] = (0, 1, 2, 3, 3, 3)
    """Of the attempts. A late one mostly fails by a trapped chain, whose draws inform the next."""
    retained_draws: int = 512
    """Of a failed attempt, for the next."""
    early_stop_cost: int = 2000
    """Nanoseconds for a log density, beyond which all the attempts can take minutes."""


@dataclass(frozen=True)
class ConvergenceConfig:
    max_r_hat: float = 1.01
    unidentified_tolerance_factor: float = 3.0
    """Parameters that are not identified may fall short by this factor, but must still mix."""
    min_mode_overlap: float = 0.02
    """Groups of proposal components are in one mode if they share this much of either's draws."""
    poor_fit_p_value: float = 0.005
    """Of the goodness-of-fit test. Below it, `overdispersed="auto"` leaves the multinomial."""
    max_float32_error: float = 0.02
    """An error in the log density with this sd moves no mean by more than this many sds."""
    float32_probe_count: int = 128


@dataclass(frozen=True)
class EvidenceConfig:
    target_error: float = 0.02
    """In nats, as is `max_error`."""
    max_error: float = 0.25
    min_candidates: int = 2**14
    max_candidates: int = 2**18


@dataclass(frozen=True)
class EngineConfig:
    initialization: InitializationConfig = field(default_factory=InitializationConfig)
    optimizer: OptimizerConfig = OptimizerConfig()
    search: SearchConfig = SearchConfig()
    pilot: PilotConfig = PilotConfig()
    laplace: LaplaceConfig = LaplaceConfig()
    adaptation: AdaptationConfig = AdaptationConfig()
    sampling: SamplingConfig = SamplingConfig()
    relabeling: RelabelingConfig = field(default_factory=RelabelingConfig)
    convergence: ConvergenceConfig = ConvergenceConfig()
    evidence: EvidenceConfig = EvidenceConfig()


ENGINE_CONFIG = EngineConfig()
