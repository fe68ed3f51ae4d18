rule_files:
  - rules.yml

scrape_configs:
  - job_name: prodisc  # The rules and the dashboard look for this name.
    scrape_interval: 15s  # They work up to 1m, but this pages sooner.
    static_configs:
      - targets: ["127.0.0.1:8470"]  # `listen` in the camera file

# To be paged by the rules, name your Alertmanager. Then give the camera file no
# `alertmanager` receiver, or each event pages twice.
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["127.0.0.1:9093"]
