# Unit tests of configs/prometheus/rules.yml, for `promtool test rules`.
rule_files: [../configs/prometheus/rules.yml]
evaluation_interval: 15s

tests:
  - name: an anomaly pages if its camera is armed, however short it was
    interval: 15s
    input_series:
      - {series: 'prodisc_alert_active{camera="long"}', values: 0x3 1x20 0x20}
      - {series: 'prodisc_alerts_total{camera="long"}', values: 0x3 1x41}
      - {series: 'prodisc_camera_armed{camera="long"}', values: 1x45}
      - {series: 'prodisc_alert_active{camera="short"}', values: 0x45}
      - {series: 'prodisc_alerts_total{camera="short"}', values: 0x3 1x41}
      - {series: 'prodisc_camera_armed{camera="short"}', values: 1x45}
      - {series: 'prodisc_alert_active{camera="disarmed"}', values: 1x45}
      - {series: 'prodisc_camera_armed{camera="disarmed"}', values: 0x45}
      - {series: 'prodisc_alerts_total{camera="restarted"}', values: 7x3 0x41}
      - {series: 'prodisc_camera_armed{camera="restarted"}', values: 1x45}
    alert_rule_test:
      - {alertname: ProdiscAnomaly, eval_time: 45s}
      - alertname: ProdiscAnomaly
        eval_time: 1m
        exp_alerts:
          - &long
            exp_labels: {camera: long, severity: critical}
            exp_annotations: {summary: Something abnormal on camera long}
          - exp_labels: {camera: short, severity: critical}
            exp_annotations: {summary: Something abnormal on camera short}
      - {alertname: ProdiscAnomaly, eval_time: 5m, exp_alerts: [*long]}
      - {alertname: ProdiscAnomaly, eval_time: 7m}

  - name: a short anomaly pages at one scrape a minute too, but not one from before the arming
    interval: 1m
    input_series:
      - {series: 'prodisc_alerts_total{camera="short"}', values: 0x4 1x5}
      - {series: 'prodisc_camera_armed{camera="short"}', values: 1x10}
      - {series: 'prodisc_alerts_total{camera="just armed"}', values: 0x4 1x5}
      - {series: 'prodisc_camera_armed{camera="just armed"}', values: 0x3 1x6}
      - {series: 'prodisc_alerts_total{camera="armed later"}', values: 0x3 1x6}
      - {series: 'prodisc_camera_armed{camera="armed later"}', values: 0x4 1x5}
      - {series: 'prodisc_alerts_total{camera="restarted"}', values: 7x4 1x5}
      - {series: 'prodisc_camera_armed{camera="restarted"}', values: 1x10}
    alert_rule_test:
      - {alertname: ProdiscAnomaly, eval_time: 4m45s}
      - alertname: ProdiscAnomaly
        eval_time: 5m15s
        exp_alerts:
          - exp_labels: {camera: short, severity: critical}
            exp_annotations: {summary: Something abnormal on camera short}
          - exp_labels: {camera: just armed, severity: critical}
            exp_annotations: {summary: Something abnormal on camera just armed}
          - exp_labels: {camera: restarted, severity: critical}
            exp_annotations: {summary: Something abnormal on camera restarted}
      - {alertname: ProdiscAnomaly, eval_time: 7m}

  - name: a camera in trial mode pages nobody, even as it is removed
    interval: 1m
    input_series:
      - {series: 'prodisc_camera_up{camera="dead"}', values: 0x10 stale}
      - {series: 'prodisc_camera_trial{camera="dead"}', values: 1x10 stale}
      - {series: 'prodisc_camera_up{camera="patchy"}', values: 1x12}
      - {series: 'prodisc_segments_scored_total{camera="patchy"}', values: 0+12x12}
      - {series: 'prodisc_camera_trial{camera="patchy"}', values: 1x12}
      - {series: 'prodisc_camera_up{camera="promoted"}', values: 0x12}
      - {series: 'prodisc_camera_trial{camera="promoted"}', values: 1x10 0x1}
    alert_rule_test:
      - {alertname: ProdiscCameraBlind, eval_time: 10m}
      - {alertname: ProdiscCameraPatchy, eval_time: 10m}
      - alertname: ProdiscCameraBlind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {camera: promoted, severity: warning}
            exp_annotations: {summary: Camera promoted is not being watched}

  - name: a dead or flapping camera is blind, and one that reconnects once is not
    interval: 15s
    input_series:
      - {series: 'prodisc_camera_up{camera="dead"}', values: 1x7 0x12}
      - {series: 'prodisc_camera_up{camera="flapping"}', values: 1x7 0 0 0 1 0 0 0 1 0 0 0 1 0}
      - {series: 'prodisc_camera_up{camera="blip"}', values: 1x7 0 0 1x10}
    alert_rule_test:
      - {alertname: ProdiscCameraBlind, eval_time: 3m}
      - alertname: ProdiscCameraBlind
        eval_time: 5m
        exp_alerts:
          - exp_labels: {camera: dead, severity: warning}
            exp_annotations: {summary: Camera dead is not being watched}
          - exp_labels: {camera: flapping, severity: warning}
            exp_annotations: {summary: Camera flapping is not being watched}

  - name: a camera that is up but seldom scored is patchy, and a new or a dead one is not
    interval: 15s
    input_series:
      - {series: 'prodisc_camera_up{camera="patchy"}', values: 1x60}
      - {series: 'prodisc_segments_scored_total{camera="patchy"}', values: 0+3x60}
      - {series: 'prodisc_camera_up{camera="new"}', values: 0 0 1x58}
      - {series: 'prodisc_segments_scored_total{camera="new"}', values: 0 0 30+30x58}
      - {series: 'prodisc_camera_up{camera="dead"}', values: 1x7 0x52}
      - {series: 'prodisc_segments_scored_total{camera="dead"}', values: 0+30x7 210x52}
    alert_rule_test:
      - {alertname: ProdiscCameraPatchy, eval_time: 4m}
      - alertname: ProdiscCameraPatchy
        eval_time: 6m
        exp_alerts: &patchy
          - exp_labels: {camera: patchy, severity: warning}
            exp_annotations: {summary: "Camera patchy is up, but most of its video is not scored"}
      - {alertname: ProdiscCameraPatchy, eval_time: 14m, exp_alerts: *patchy}

  - name: a monitor that stops answering, or is no longer scraped, is absent
    interval: 1m
    input_series:
      - {series: 'up{job="prodisc", instance="a"}', values: 1x2 0x3 stale}
    alert_rule_test:
      - {alertname: ProdiscMonitorAbsent, eval_time: 3m}
      - alertname: ProdiscMonitorAbsent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: prodisc, instance: a, severity: critical}
            exp_annotations: &absent
              summary: The monitor does not answer, so no camera may be watched
      - alertname: ProdiscMonitorAbsent
        eval_time: 9m
        exp_alerts: [{exp_labels: {job: prodisc, severity: critical}, exp_annotations: *absent}]

  - name: only steady dropping is overload
    interval: 1m
    input_series:
      - {series: 'prodisc_segments_scored_total{instance="slow", camera="a"}', values: 0+90x12}
      - {series: 'prodisc_segments_dropped_total{instance="slow", camera="a"}', values: 0+30x12}
      - {series: 'prodisc_segments_scored_total{instance="fine", camera="a"}', values: 0+119x12}
      - {series: 'prodisc_segments_dropped_total{instance="fine", camera="a"}', values: 0+1x12}
    alert_rule_test:
      - {alertname: ProdiscOverloaded, eval_time: 4m}
      - alertname: ProdiscOverloaded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: slow, severity: warning}
            exp_annotations: {summary: The monitor skips 25% of its video}

  - name: delivery fails when a message waits long or is given up, and not at a retry
    interval: 1m
    input_series:
      - {series: 'prodisc_outbox_oldest_seconds{sink="mqtt"}', values: 0+60x8}
      - {series: 'prodisc_notifications_total{sink="webhook", result="dropped"}', values: 0x5 1x2}
      - {series: 'prodisc_notifications_total{sink="apprise", result="retried"}', values: 0+1x8}
    alert_rule_test:
      - {alertname: ProdiscDeliveryFailing, eval_time: 5m}
      - alertname: ProdiscDeliveryFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {sink: mqtt, severity: critical}
            exp_annotations: {summary: Messages are not reaching mqtt}
          - exp_labels: {sink: webhook, severity: critical}
            exp_annotations: {summary: Messages are not reaching webhook}

  - name: the monitor's own troubles page once they last
    interval: 1m
    input_series:
      - {series: prodisc_store_healthy, values: 1x2 0x7}
      - {series: prodisc_watcher_restarts_total, values: 0 1x4 2 3 4x3}
      - {series: prodisc_config_last_reload_successful, values: 1 0x9}
    alert_rule_test:
      - {alertname: ProdiscStoreFailing, eval_time: 3m}
      - {alertname: ProdiscWatcherRestarting, eval_time: 3m}
      - {alertname: ProdiscReloadRefused, eval_time: 3m}
      - alertname: ProdiscStoreFailing
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The monitor cannot write to its data folder}
      - alertname: ProdiscWatcherRestarting
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The process that reads the cameras keeps being replaced}
      - alertname: ProdiscReloadRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The monitor refused its camera file or model, and runs on the old settings

  - name: skipped second looks page, but not a few, nor those while the weights load
    interval: 1m
    input_series:
      - {series: 'prodisc_second_looks_total{instance="a", result="taken"}', values: 0+1x40}
      - {series: 'prodisc_second_looks_total{instance="a", result="overloaded"}', values: 0+1x40}
      - {series: 'prodisc_second_looks_total{instance="b", result="taken"}', values: 0+20x40}
      - {series: 'prodisc_second_looks_total{instance="b", result="overloaded"}', values: 0+1x40}
      - {series: 'prodisc_second_looks_total{instance="b", result="loading"}', values: 0+20x40}
    alert_rule_test:
      - eval_time: 20m
        alertname: ProdiscSecondLookMissing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Second looks are being skipped, so fewer events are caught"}
