# Paths are relative to this file. docs/monitoring.md says how targets/ and ray-token get here.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Each run that is given this folder as --discovery-dir keeps a file in it while it lives.
  - job_name: greenroom
    file_sd_configs:
      - files: [targets/*.json]
        refresh_interval: 5s

  - job_name: ray
    authorization: &ray-token
      type: Bearer # Some versions forget this default in discovery.
      credentials_file: ray-token
    http_sd_configs:
      - url: http://127.0.0.1:8265/api/prometheus/sd
        authorization: *ray-token
        refresh_interval: 5s
    metric_relabel_configs:
      # Series of single processes would grow with the actors, and with every restart.
      - {action: drop, source_labels: [WorkerId, pid], regex: ".+;.*|.*;.+"}
      - {action: drop, source_labels: [Name, Component], regex: ".*[.]__init__.*"}
