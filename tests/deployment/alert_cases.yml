# For `promtool test rules`. Each case lists every alert that fires, so any other one fails it.
rule_files: [../../docker/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname, domain) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="CalibrantDown"}', value: 1}

  - name: a healthy service with a brief outage and a few refusals
    interval: 1m
    input_series:
      - {series: 'up{job="calibrant"}', values: 1x17 0 1 1}
      - {series: calibrant_store_up, values: 1x19 0}
      - {series: 'calibrant_requests_total{status="200"}', values: 0+1000x20}
      - {series: 'calibrant_requests_total{status="422"}', values: 0+500x20}
      - {series: 'calibrant_requests_total{status="500"}', values: 0x20}
      - {series: 'calibrant_requests_total{status="503"}', values: 0+5x20}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/predict", le="0.25"}', values: 0+995x20}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/predict", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: a failing service
    interval: 1m
    input_series:
      - {series: 'up{job="calibrant", instance="a"}', values: 1x20}
      - {series: 'up{job="calibrant", instance="b"}', values: 0x20}
      - {series: calibrant_store_up, values: 0x20}
      - {series: 'calibrant_requests_total{status="200"}', values: 0+1000x20}
      - {series: 'calibrant_requests_total{status="500"}', values: 0x17 1x2}
      - {series: 'calibrant_requests_total{status="503"}', values: 0+50x20}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/predict", le="0.5"}', values: 0+900x20}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/predict", le="1.0"}', values: 0+1000x20}
      - {series: 'calibrant_request_duration_seconds_bucket{route="/predict", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CalibrantDown"}', value: 1}
          - {labels: '{alertname="CalibrantStoreDown"}', value: 1}
          - {labels: '{alertname="CalibrantServerErrors"}', value: 1}
          - {labels: '{alertname="CalibrantRefusingRequests"}', value: 1}
          - {labels: '{alertname="CalibrantSlowPredictions"}', value: 1}

  - name: only the bad domain alerts, once, beside one with few rows and one whose faults are tiny
    interval: 1m
    input_series:
      - {series: 'up{job="calibrant"}', values: 1x20}

      - {series: 'calibrant_drift{domain="bad", instance="a"}', values: 2x20}
      - {series: 'calibrant_drift{domain="bad", instance="b"}', values: 3x20}
      - {series: 'calibrant_drift_noise_floor{domain="bad", instance="a"}', values: 0.2x20}
      - {series: 'calibrant_drift_noise_floor{domain="bad", instance="b"}', values: 0.2x20}
      - {series: 'calibrant_extrapolation_ratio{domain="bad"}', values: 0.8x20}
      - {series: 'calibrant_recent_rows{domain="bad"}', values: 500x20}
      - {series: 'calibrant_covariance_error{domain="bad"}', values: 0.9x20}
      - {series: 'calibrant_covariance_noise_floor{domain="bad"}', values: 0.2x20}
      - {series: 'calibrant_calibration_samples{domain="bad"}', values: 32x20}
      - {series: 'calibrant_evaluation_samples{domain="bad"}', values: 200x20}
      - {series: 'calibrant_evaluation_error{domain="bad"}', values: 2x20}
      - {series: 'calibrant_evaluation_source_error{domain="bad"}', values: 1x20}
      - {series: 'calibrant_evaluation_interval{domain="bad"}', values: 0.9x20}
      - {series: 'calibrant_evaluation_coverage{domain="bad"}', values: 0.6x20}

      - {series: 'calibrant_drift{domain="few"}', values: 1x20}
      - {series: 'calibrant_drift_noise_floor{domain="few"}', values: 0.4x20}
      - {series: 'calibrant_extrapolation_ratio{domain="few"}', values: 0.8x20}
      - {series: 'calibrant_recent_rows{domain="few"}', values: 5x20}
      - {series: 'calibrant_covariance_error{domain="few"}', values: 0.9x20}
      - {series: 'calibrant_covariance_noise_floor{domain="few"}', values: 0.7x20}
      - {series: 'calibrant_calibration_samples{domain="few"}', values: 8x20}
      - {series: 'calibrant_evaluation_samples{domain="few"}', values: 5x20}
      - {series: 'calibrant_evaluation_error{domain="few"}', values: 2x20}
      - {series: 'calibrant_evaluation_source_error{domain="few"}', values: 1x20}
      - {series: 'calibrant_evaluation_interval{domain="few"}', values: 0.9x20}
      - {series: 'calibrant_evaluation_coverage{domain="few"}', values: 0.6x20}

      - {series: 'calibrant_drift{domain="tiny"}', values: 0.1x20}
      - {series: 'calibrant_drift_noise_floor{domain="tiny"}', values: 0.01x20}
      - {series: 'calibrant_covariance_error{domain="tiny"}', values: 0.1x20}
      - {series: 'calibrant_covariance_noise_floor{domain="tiny"}', values: 0.01x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CalibrantDrift", domain="bad"}', value: 1}
          - {labels: '{alertname="CalibrantExtrapolating", domain="bad"}', value: 1}
          - {labels: '{alertname="CalibrantCovarianceError", domain="bad"}', value: 1}
          - {labels: '{alertname="CalibrantWorseThanSource", domain="bad"}', value: 1}
          - {labels: '{alertname="CalibrantLowCoverage", domain="bad"}', value: 1}
