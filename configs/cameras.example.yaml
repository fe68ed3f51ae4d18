# Only `cameras`, with a `url` each, is required. docs/cameras.md describes every key.
listen: 127.0.0.1:8470
console: 127.0.0.1:8471
public_url: https://cctv.example # the console as people reach it, for links in messages
data_dir: prodisc-data
time_zone: Europe/Berlin
# model: site.safetensors
# trial: true # store alerts but send none, while you choose thresholds

cameras:
  lobby:
    url: rtsp://lobby.example/stream2
    armed: [18:00-07:00, sat-sun]
  gate:
    url: rtsp://gate.example/stream2
    username: viewer
    password: ${GATE_PASSWORD}
    threshold: 0.8
    watch: [a person climbing a fence]
    zones:
      entrance: [[0.3, 0.2], [0.7, 0.2], [0.7, 1], [0.3, 1]]
    normal: [a truck being unloaded]
    ignore:
      - [[0, 0], [0.3, 0], [0.3, 0.1], [0, 0.1]] # the clock in the corner
    privacy: # docs/privacy.md
      - [[0.8, 0], [1, 0], [1, 0.3], [0.8, 0.3]] # a neighbour's window

rules: # docs/rules.md
  - name: intruder
    detect: a person
    cameras: [gate]
    zone: entrance
    when: 22:00-06:00
    priority: high
    notify: [guard]

notify:
  - name: guard
    webhook: https://ops.example/hooks/cctv
  # - alertmanager: http://127.0.0.1:9093
  # - mqtt: mqtt://broker.example
  # - apprise: ntfys://ntfy.example/cctv
