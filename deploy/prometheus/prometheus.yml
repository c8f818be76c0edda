global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  # The alerts and the dashboards look for this job's name.
  - job_name: slotwise
    static_configs:
      - targets: ["controller:9464"]
