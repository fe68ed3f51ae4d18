# Every key that version 0.1.0 documents, none at its default.
listen: 127.0.0.1:9470
console: 127.0.0.1:9471
console_password: ${CONSOLE_PASSWORD}
public_url: https://cctv.example/site
heartbeat: https://checks.example/ping
model: site.safetensors
clip_weights: clip.safetensors
data_dir: data
keep_days: 7
keep_gb: 2.5
device: cuda
gpus: [0, 1]

threshold: 0.7
armed: [18:00-07:00, sat-sun]
time_zone: Europe/Berlin
trial: true
max_alerts_per_hour: 5
offline_after: 90
node_labels: {site: north}

cameras:
  01:
    url: videos/car-park.mp4
  gate: &recorder
    url: rtsp://nvr.example/1
    username: viewer
    password: 0123
    threshold: 0.8
    armed: mon-fri 08:00-18:00
    time_zone: Asia/Tokyo
    trial: false
    max_alerts_per_hour: 3
    offline_after: 15
    node_labels: {site: south}
    watch: [a person climbing a fence]
    watch_when: {a person: 22:00-06:00}
    normal: [a truck being unloaded]
    ignore: [[[0, 0], [0.3, 0], [0.3, 0.1], [0, 0.1]]]
  yard:
    <<: *recorder
    url: rtsps://nvr.example/2

notify:
  - webhook: https://ops.example/hooks/cctv
    secret: $${literal}
  - alertmanager: http://alerts.example:9093
  - mqtt: mqtt://broker.example/site
  - apprise: ntfys://ntfy.example/cctv
