# An example. Give each cluster a job of its own whose name starts with "fatwood", and list every node in it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fatwood
    static_configs:
      - targets: ["127.0.0.1:8092"]
