"""Fitting several domains in one command, where one domain's bad data must not stop the others."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from calibrant.cli.terminal import print_json, print_note, print_table, print_warning, progress
from calibrant.client import Calibration
from calibrant.errors import CalibrantError, ForbiddenError, UnauthorizedError, UnavailableError

# A write that replaces a version waits out a lease before it is acknowledged. Others can be fitted meanwhile.
_AT_ONCE = 4
_FIGURES = {
    "source_error": "source error",
    "calibrated_error": "calibrated error",
    "covariance_error": "covariance error",
    "backtest_error": "back-test error",
    "min_fidelity": "least fidelity",
}


def fit_each(domains: Sequence[str], fit: Callable[[str], Calibration], *, as_json: bool) -> None:
    """Fit and report every domain, then fail if any did."""
    stoppers: list[CalibrantError] = []

    def attempt(domain: str) -> Calibration | CalibrantError:
        if stoppers:
            return stoppers[0]
        try:
            return fit(domain)
        except CalibrantError as error:
            if isinstance(error, UnauthorizedError | ForbiddenError | UnavailableError):
                stoppers.append(error)
            return error

    outcomes = {}
    with progress("domains", len(domains)) as advance, ThreadPoolExecutor(_AT_ONCE) as pool:
        for domain, outcome in zip(domains, pool.map(attempt, domains), strict=True):
            outcomes[domain] = outcome
            advance(1)
    fitted = [outcome for outcome in outcomes.values() if isinstance(outcome, Calibration)]
    failed = {domain: outcome for domain, outcome in outcomes.items() if isinstance(outcome, CalibrantError)}
    if as_json:
        errors = [{"domain": domain, "code": error.code, "message": error.message} for domain, error in failed.items()]
        print_json({"calibrations": [calibration.json for calibration in fitted], "failures": errors})
    elif fitted:
        print_calibrations(fitted)
    for domain, error in failed.items():
        if error not in stoppers:
            print_note(f"error: {domain}: {error}")
    if failed:
        cause = f": {stoppers[0]}" if stoppers else ""
        raise CalibrantError("domains_failed", f"{len(failed):,} of {len(domains):,} domains failed{cause}")


def print_calibrations(calibrations: Sequence[Calibration]) -> None:
    print_table(
        ["domain", "version", "method", "samples", *_FIGURES.values()],
        [
            [each.domain, each.version, each.method, each.n_samples, *map(each.diagnostics.get, _FIGURES)]
            for each in calibrations
        ],
    )
    for each in calibrations:
        for warning in each.warnings:
            print_warning(warning, domain=each.domain)
