# docs/operations.md says what to do about each alert.
groups:
  - name: calibrant-service
    rules:
      - alert: CalibrantDown
        expr: up{job="calibrant"} == 0 or absent(up{job="calibrant"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape Calibrant {{ $labels.instance }}"

      - alert: CalibrantStoreDown
        expr: calibrant_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store"

      - alert: CalibrantServerErrors
        expr: sum(increase(calibrant_requests_total{status="500"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests have failed with status 500

      - alert: CalibrantRefusingRequests
        expr: sum(rate(calibrant_requests_total{status="503"}[5m])) / sum(rate(calibrant_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused with status 503"

      - alert: CalibrantSlowPredictions
        expr: |
          histogram_quantile(
            0.99, sum by (le) (rate(calibrant_request_duration_seconds_bucket{route="/predict"}[5m]))
          ) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One prediction in a hundred takes over {{ $value | humanizeDuration }}"

  # Every replica repeats a domain's gauges, so each rule compares within a replica and then takes the worst.
  - name: calibrant-domains
    rules:
      - alert: CalibrantDrift
        expr: max by (model, domain) (calibrant_drift > 4 * calibrant_drift_noise_floor and calibrant_drift > 0.5)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Predictions for {{ $labels.model }}/{{ $labels.domain }} lie {{ $value | humanize }} standard deviations
            from its calibration outputs

      - alert: CalibrantExtrapolating
        expr: max by (model, domain) (calibrant_extrapolation_ratio > 0.5 and calibrant_recent_rows >= 50)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of queries for {{ $labels.model }}/{{ $labels.domain }} are unlike its
            calibration rows

      - alert: CalibrantCovarianceError
        expr: |
          max by (model, domain) (
            calibrant_covariance_error > 3 * calibrant_covariance_noise_floor and calibrant_covariance_error > 0.2
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The calibration of {{ $labels.model }}/{{ $labels.domain }} misses its outputs' covariance"

      - alert: CalibrantWorseThanSource
        expr: |
          max by (model, domain) (
            calibrant_evaluation_error > 1.5 * calibrant_evaluation_source_error and calibrant_evaluation_samples >= 20
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.domain }} was evaluated as worse than no calibration"

      # Coverage at level q, set from m rows and measured on n, has a variance of at most about q(1 - q)(1/m + 1/n).
      - alert: CalibrantLowCoverage
        expr: |
          max by (model, domain) (
            calibrant_evaluation_coverage < calibrant_evaluation_interval - 4 * sqrt(
              calibrant_evaluation_interval * (1 - calibrant_evaluation_interval)
              * (1 / calibrant_calibration_samples + 1 / calibrant_evaluation_samples)
            )
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The bounds of {{ $labels.model }}/{{ $labels.domain }} covered only {{ $value | humanizePercentage }} of
            evaluated values
