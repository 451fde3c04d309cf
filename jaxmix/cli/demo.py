"""`jaxmix demo`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxmix.cli import options, output
from jaxmix.cli.questions import Questions


def demo(
    out: Annotated[Path, Option(help="The folder for the pictures.")] = Path("jaxmix-demo"),
    seed: options.Seed = 0,
    cache: options.Cache = True,
) -> int:
    """Run the two published analyses: Dutch car weights, and simulated freeway traffic."""
    out.mkdir(parents=True, exist_ok=True)
    pictures = [output.Files(plot=out / name) for name in ("car_weights.png", "traffic.png")]

    from jaxmix import examples
    from jaxmix.mixture import Mixture
    from jaxmix.readers.rows import read_rows
    from jaxmix.results.summary import summarize

    options.use_cache(cache)
    print("== Weights of Dutch cars in 2001, in kg (Statistics Netherlands) ==\n")
    print("-- The published analysis: a multinomial, which takes the counts at face value --\n")
    published = Mixture(4, overdispersed=False).fit(examples.car_weights(), seed=seed)
    output.show(published, Questions(), output.Files())
    print("\n-- The default analysis: the counts may scatter about the mixture --\n")
    cars = Mixture(4).fit(examples.car_weights(), seed=seed)
    output.show(cars, Questions(), output.Files())
    figure = cars.plot()
    figure.axes[0].set(title="Dutch cars, 2001", xlabel="weight (kg)")
    pictures[0].write_plot(figure)

    print("\n== Freeway speed given occupancy (simulated from a published fit) ==\n")
    rows = read_rows(examples.simulated_traffic(), y="speed")
    traffic = Mixture(2, weight="~ occupancy").fit(rows, seed=seed)
    output.show(traffic, Questions(), output.Files())
    start = summarize(traffic.crossing("occupancy")).iloc[0]
    print(
        f"\nCongestion starts at {start['mean']:.1f}% occupancy "
        f"(95% interval {start['lower']:.1f} to {start['upper']:.1f})."
    )
    figure = traffic.plot()
    figure.axes[0].set(title="Simulated freeway traffic", xlabel="speed (mph)")
    figure.axes[1].set(title="Congested (0) and free-flowing (1)", xlabel="occupancy (%)")
    pictures[1].write_plot(figure)
    return (
        0 if published.converged and cars.converged and traffic.converged else output.NOT_CONVERGED
    )
