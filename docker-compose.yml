# The service with the demo models, durable Redis, Prometheus and Grafana. See docs/operations.md.
name: calibrant

services:
  calibrant:
    build:
      context: .
      dockerfile: docker/Dockerfile
    # Models that are already in the volume are left alone, so a rebuild does not orphan their calibrations.
    command: [sh, -c, 'calibrant demo --models "$$CALIBRANT_MODELS" --prepare && exec calibrant serve']
    environment:
      CALIBRANT_STORE: redis://redis:6379/0
      CALIBRANT_API_KEY: ${CALIBRANT_API_KEY:-}
      CALIBRANT_READ_KEY: ${CALIBRANT_READ_KEY:-}
      CALIBRANT_WORKERS: ${CALIBRANT_WORKERS:-1}
      # Safe only while the port below stays on loopback. A key, once set, is still required.
      CALIBRANT_ALLOW_UNAUTHENTICATED: "true"
      CALIBRANT_ALLOWED_HOSTS: calibrant
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/data"]
    depends_on:
      redis: {condition: service_healthy}
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s
    restart: unless-stopped

  redis:
    image: redis:8.8.2-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      # redis-cli exits with 0 on an error reply too, as while the data is loading.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.14.0
    # Prometheus reads no variables in its configuration, so the key reaches it as a file.
    entrypoint: [sh, -c, 'printf %s "$$SCRAPE_KEY" > /tmp/scrape-key && exec prometheus "$$@"', prometheus]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # By default, any web page open on this machine could read the metrics, domain names included.
      - --web.cors.origin=none
    environment:
      SCRAPE_KEY: ${CALIBRANT_READ_KEY:-${CALIBRANT_API_KEY:-}}
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./docker/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.2.3
    environment:
      # Anyone on this machine may look and nobody may log in, so the default admin password opens nothing.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./docker/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./docker/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./docker/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 120s
    restart: unless-stopped

volumes:
  models:
  redis:
  prometheus:
