# An example. Give each cluster a job of its own whose name starts with "fatwood", and list every node in it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fatwood
    # Once there are users: the API key of one that may describe the cluster, its topics and its groups.
    # authorization: { credentials_file: fatwood.key }
    static_configs:
      - targets: ["127.0.0.1:8092"]
