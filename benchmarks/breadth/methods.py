"""Each method's calibrate and predict through each interface, at one size."""

from itertools import count

import numpy as np

from benchmarks.breadth.interfaces import Command, Json, Npy, Npz, Oip, Python
from benchmarks.load import KEY
from benchmarks.problems import TRUSTED_STEPS, write_model
from benchmarks.processes import peak_mib, reset_peak
from benchmarks.report import figure, print_header, print_row
from benchmarks.timing import median_ms
from calibrant import Client
from support.service import serve

LEVEL = 0.9
MEMORY = ("Service MiB", "Command MiB")


class Survey:
    """Every answer must equal the one that JSON gives for a domain which was calibrated through JSON."""

    def __init__(self, service, client, embedded, folder, seconds):
        self.process, self.seconds = service.process, seconds
        self.json, self.command = Json(service.port), Command(service.url, folder)
        formats = [self.json, Npy(service.port), Npz(service.port), Oip(service.port)]
        self.interfaces = [*formats, Python("Client", client), Python("In process", embedded), self.command]
        # Replacing a domain waits out a lease, so each calibration is of a new one.
        self.names = (f"d{index}" for index in count())

    def time_calibrations(self, title, subjects):
        """Returns a calibrated domain for each subject."""
        able = [interface for interface in self.interfaces if interface.calibrator(subjects[0])]
        print_header(f"{title}: calibrate, ms", "Method", *(each.title for each in able), *MEMORY, "Error")
        domains = []
        for subject in subjects:
            self._reset_peaks()
            domains.append(self._calibrate(self.json.calibrator(subject)))
            expected = self._ask(subject, domains[-1], subject.query)[0]
            cells = [self._time_calibration(interface, subject, expected) for interface in able]
            print_row(subject.title, *cells, *self._peaks(), subject.relative_error(expected))
        return domains

    def time_predictions(self, title, subjects, domains):
        columns = (each.title for each in self.interfaces)
        print_header(f"{title}: predict (and with intervals), ms", "Method", *columns, *MEMORY)
        for subject, domain in zip(subjects, domains, strict=True):
            self._reset_peaks()
            queries = [subject.query, subject.query | {"interval": LEVEL}][: 1 + subject.intervals]
            expected = [self._ask(subject, domain, query) for query in queries]
            assert [len(arrays) for arrays in expected] == [1, 3][: len(queries)]
            cells = []
            for interface in self.interfaces:
                pairs = zip((interface.predictor(subject, domain, query) for query in queries), expected, strict=True)
                times = [self._time_prediction(interface, predictor, right) for predictor, right in pairs if predictor]
                cells.append(f"{times[0]} ({times[1]})" if len(times) == 2 else "".join(times))
            print_row(subject.title, *cells, *self._peaks())

    def _time_calibration(self, interface, subject, expected):
        calibrate = interface.calibrator(subject)
        milliseconds, domain = median_ms(lambda: self._calibrate(calibrate), self.seconds)
        _check(self._ask(subject, domain, subject.query)[0, :TRUSTED_STEPS], expected[:TRUSTED_STEPS], interface)
        return milliseconds

    def _time_prediction(self, interface, predictor, expected):
        call, read = predictor
        milliseconds, result = median_ms(call, self.seconds)
        _check(read(result), expected, interface)
        return figure(milliseconds)

    def _calibrate(self, calibrate):
        calibrate(domain := next(self.names))
        return domain

    def _ask(self, subject, domain, query):
        call, read = self.json.predictor(subject, domain, query)
        return read(call())

    def _reset_peaks(self):
        reset_peak(self.process)
        self.command.peak, self.resident = 0.0, peak_mib(self.process)

    def _peaks(self):
        peak = peak_mib(self.process)
        return f"{peak:,.0f} (+{max(0, peak - self.resident):,.0f})", round(self.command.peak)


def _check(found, expected, interface):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, strict=True, err_msg=interface.title)


def survey_methods(folder, size, families, seconds):
    model = write_model(folder / "models" / "mlp", size.outputs)
    subjects = [subject for family in families for subject in family(size, model)]
    with (
        serve(folder, api_key=KEY, device="cpu") as service,
        Client(service.url, api_key=KEY) as client,
        Client.in_process(folder / "models", f"sqlite:///{folder}/store.db", device="cpu") as embedded,
    ):
        print(f"\n## {size.title}\n\n{size}")
        survey = Survey(service, client, embedded, folder, seconds)
        domains = survey.time_calibrations(size.title, subjects)
        survey.time_predictions(size.title, subjects, domains)
