name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# Naming the shell turns on pipefail.
defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      CALIBRANT_API_KEY: write-key-for-this-job
      CALIBRANT_READ_KEY: read-key-for-this-job
    steps:
      - uses: actions/checkout@v5
      - run: docker compose up --wait --wait-timeout 600
      - name: Calibrate
        run: |
          seq 200 | jq -s '{domain: "ci", trajectory: map(. / 5 | sin)}' |
            curl -fsS --oauth2-bearer "$CALIBRANT_API_KEY" --json @- http://127.0.0.1:8000/calibrate
      - name: Predict from new containers, on the old volumes
        run: |
          docker compose down
          docker compose up --wait --wait-timeout 600
          curl -fsS --oauth2-bearer "$CALIBRANT_READ_KEY" --json '{"domain": "ci", "steps": 8}' \
            http://127.0.0.1:8000/predict | jq -e '.outputs | length == 8'
      - name: Find both dashboards, and the domain through Grafana's data source
        run: |
          grafana=http://127.0.0.1:3000/api
          curl -fsS "$grafana/search?tag=calibrant" | jq -e 'length == 2'
          query="$grafana/datasources/proxy/uid/prometheus/api/v1/query?query=calibrant_backtest_error"
          timeout 90 sh -c "until curl -fsS '$query' | grep -q '\"domain\":\"ci\"'; do sleep 3; done"
      - if: failure()
        run: docker compose logs
