# Paths are relative to this file.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fedtaste
    file_sd_configs:
      - files: [targets.yml]
