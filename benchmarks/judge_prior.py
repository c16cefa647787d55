"""How well a prior ranks the configs of networks that it has not seen. It needs no GPU.

    python benchmarks/judge_prior.py results/*/records.jsonl.gz

Tasks of the same sizes as one under test are left out of training. A pick is among the configs that
the network's search recorded, which are mostly good ones.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from gputune_flow.kernels.catalog import default_config
from gputune_flow.records.exchange import read_records
from gputune_flow.search.cost_model import CostModel, fit
from gputune_flow.search.experience import PRIORS, Timings, timings_by_task
from gputune_flow.search.similarity import product_sizes

LEAST_RECORDED = 10  # configs, for a task to be put under test


def read_timings(path: Path) -> list[Timings]:
    return list(timings_by_task(read_records(path)).values())


def scores(timings: Timings, model: CostModel) -> tuple[float, ...]:
    """The best time, the default's, a random pick's and the prior's, then a correlation."""
    space, seconds = timings.in_current_terms()
    predicted = model.predict(space.features(np.arange(space.size)))
    default = seconds[space.nearest(default_config(timings.workload, timings.device)) or 0]
    times = (seconds.min(), default, seconds.mean(), seconds[predicted.argmax()])
    return *times, spearmanr(predicted, -seconds).statistic


def line(name: str, tested: Sequence[Timings], model: CostModel) -> str:
    *times, correlations = np.array([scores(timings, model) for timings in tested]).T
    best, *others = map(np.sum, times)
    above = " | ".join(f"{each / best - 1:.1%}" for each in others)
    return f"| {name} | {len(tested)} | {above} | {np.nanmean(correlations):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exports", nargs="+", type=Path)
    parser.add_argument("--prior", type=Path, default=PRIORS / "cuda.jsonl.gz")
    arguments = parser.parse_args()
    networks = {
        path.parent.name: [x for x in read_timings(path) if len(x.seconds) >= LEAST_RECORDED]
        for path in arguments.exports
    }
    tested = [timings for each in networks.values() for timings in each]
    sizes = {product_sizes(timings.workload) for timings in tested}
    others = (x for x in read_timings(arguments.prior) if product_sizes(x.workload) not in sizes)
    model = fit([training_set for timings in others if (training_set := timings.training_set())])
    if model is None:
        raise SystemExit("The prior has too few trials to learn from.")
    print("| Network | Tasks | Default | Random pick | The prior's pick | Rank correlation |")
    print(f"{'| --- ' * 6}|")
    for name, own in (networks | {"All": tested}).items():
        if own:
            print(line(name, own, model))


if __name__ == "__main__":
    main()
