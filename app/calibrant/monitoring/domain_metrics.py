"""Gauges for each domain, read from the store at each scrape so that every replica tells the same story."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Self

from prometheus_client.core import GaugeMetricFamily, Metric

from calibrant.monitoring.snapshot import Reading, Snapshot
from calibrant_store import Entry, Key, Store

# Each is `calibrant_NAME{model, domain}`. A diagnostic that has one of these names is exported under it.
GAUGES = {
    "calibration_version": "The active version.",
    "calibration_age_seconds": "Time since the active version was fitted.",
    "calibration_samples": "Rows or steps that the active version was fitted on.",
    "calibration_warnings": "Warnings that the fit gave.",
    "covariance_error": "Relative Frobenius error of the predicted covariance, in source standard deviations.",
    "covariance_noise_floor": "The covariance error that sampling alone would give.",
    "mean_error": "Error of the predicted mean, in source standard deviations.",
    "shrinkage": "Shrinkage of the target covariance.",
    "source_error": "Error of the uncalibrated model on the calibration rows.",
    "calibrated_error": "Held-out error of the calibrated model on the calibration rows.",
    "alpha": "DynaBase's weight on the nearest state.",
    "beta": "DynaBase's weight on the nearest state's successor.",
    "backtest_error": "Error of held-out rollouts.",
    "skill_steps": "Steps for which the forecast has skill.",
    "min_fidelity": "Least correlation of a whitened channel with its input.",
    "max_feasible_fidelity": "The highest least fidelity that any whitening reaches.",
    "evaluation_error": "Error at the last evaluation.",
    "evaluation_source_error": "Error of the uncalibrated model, or of persistence, at the last evaluation.",
    "evaluation_coverage": "Share of values inside their bounds at the last evaluation.",
    "evaluation_interval": "The coverage that the last evaluation asked for.",
    "evaluation_samples": "Rows in the last evaluation.",
    "evaluation_age_seconds": "Time since the last evaluation.",
    "drift": "Distance of recent predictions' mean from the calibration outputs' mean, in standard deviations.",
    "drift_noise_floor": "The drift that sampling alone would give.",
    "spread_ratio": "Standard deviation of recent predictions over that of the calibration outputs.",
    "extrapolation_ratio": "Share of recent rows unlike those that the domain was calibrated on.",
    "recent_rows": "Rows predicted, each counting half as much after ten minutes.",
}


@dataclass(frozen=True)
class Listing:
    """The domains that get gauges, and how many each model has in all."""

    entries: list[Entry] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Store, models: Sequence[str], limit: int) -> Self:
        """Models take turns to name their most recently written domain, so that a large one hides no other."""
        counts = {model: store.count(model) for model in models}
        turns = zip_longest(*[store.recent(model, limit) for model, count in counts.items() if count])
        return cls([entry for turn in turns for entry in turn if entry][:limit], counts)


def domain_metrics(listing: Listing, workers: Sequence[Snapshot]) -> Iterator[Metric]:
    domains = GaugeMetricFamily("calibrant_domains", "Domains in the store.", labels=["model"])
    for model, count in listing.counts.items():
        domains.add_metric([model], count)
    yield domains
    omitted = max(0, sum(listing.counts.values()) - len(listing.entries))
    yield GaugeMetricFamily("calibrant_omitted_domains", "Domains left out by max_metric_domains.", omitted)

    readings: defaultdict[tuple[Key, str], list[Reading]] = defaultdict(list)
    for reading in (reading for worker in workers if worker.live for reading in worker.readings):
        readings[reading.key, reading.digest].append(reading)

    info = GaugeMetricFamily("calibrant_calibration_info", "Always 1.", labels=[*Key._fields, "method", "chosen"])
    gauges = {name: GaugeMetricFamily(f"calibrant_{name}", about, labels=Key._fields) for name, about in GAUGES.items()}
    for entry in listing.entries:
        info.add_metric([*entry.key, entry.summary.get("method", ""), entry.summary.get("chosen", "")], 1)
        values = _fitted(entry) | _evaluated(entry.note) | _served(readings[entry.key, entry.digest])
        for name, value in values.items():
            if name in gauges and value is not None:
                gauges[name].add_metric(entry.key, value)
    yield info
    yield from gauges.values()


def _fitted(entry: Entry) -> dict[str, float | None]:
    return {
        **entry.summary.get("figures", {}),
        "calibration_version": entry.version,
        "calibration_age_seconds": time.time() - entry.created,
        "calibration_samples": entry.summary.get("n_samples"),
        "calibration_warnings": len(entry.summary.get("warnings", ())),
    }


def _evaluated(note: dict[str, Any] | None) -> dict[str, float | None]:
    if note is None:
        return {}
    return {
        **{f"evaluation_{name}": note[name] for name in ("error", "source_error", "coverage", "interval")},
        "evaluation_samples": note["n_samples"],
        "evaluation_age_seconds": time.time() - note["time"],
    }


def _served(readings: Sequence[Reading]) -> dict[str, float | None]:
    """Rows add up over workers. Drift and its floor must describe one sample, so the busiest worker speaks for all."""
    if not readings:
        return {}
    busiest = max(readings, key=lambda reading: reading.rows)
    rows = sum(reading.rows for reading in readings)
    return {
        "drift": busiest.drift,
        "drift_noise_floor": busiest.noise_floor,
        "spread_ratio": busiest.spread_ratio,
        "extrapolation_ratio": sum(reading.unfamiliar_rows for reading in readings) / rows,
        "recent_rows": rows,
    }
