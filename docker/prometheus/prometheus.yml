global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: calibrant
    authorization:
      # docker-compose.yml writes this file. It is empty when no key is set.
      credentials_file: /tmp/scrape-key
    static_configs:
      - targets: ["calibrant:8000"]
