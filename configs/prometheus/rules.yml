groups:
  - name: prodisc-cameras
    interval: 15s
    rules:
      # The counter catches an alert that opened and closed between two scrapes. The window
      # must hold two of them, so it does not count just after arming, where the offset stands in.
      - alert: ProdiscAnomaly
        expr: |
          (
            prodisc_alert_active == 1
            or prodisc_alerts_total > prodisc_alerts_total offset 1m
            or increase(prodisc_alerts_total[150s]) > 0 and min_over_time(prodisc_camera_armed[150s]) == 1
          )
          and prodisc_camera_armed == 1
        labels: {severity: critical}
        annotations:
          summary: Something abnormal on camera {{ $labels.camera }}

      # An average, so that a camera which comes back for a moment now and then still counts.
      - alert: ProdiscCameraBlind
        expr: |
          avg_over_time(prodisc_camera_up[2m]) < 0.5
          unless last_over_time(prodisc_camera_trial[2m]) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Camera {{ $labels.camera }} is not being watched

  - name: prodisc-monitor
    rules:
      - alert: ProdiscMonitorAbsent
        expr: up{job="prodisc"} == 0 or absent(up{job="prodisc"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The monitor does not answer, so no camera may be watched

      - alert: ProdiscOverloaded
        expr: |
          sum without (camera) (rate(prodisc_segments_dropped_total[5m]))
          / sum without (camera) (
            rate(prodisc_segments_dropped_total[5m]) + rate(prodisc_segments_scored_total[5m])
          ) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The monitor skips {{ $value | humanizePercentage }} of its video

      # One good segment every few seconds keeps a camera up. A sound one gives two a second.
      - alert: ProdiscCameraPatchy
        expr: |
          rate(prodisc_segments_scored_total[5m]) < avg_over_time(prodisc_camera_up[5m])
          unless last_over_time(prodisc_camera_trial[5m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Camera {{ $labels.camera }} is up, but most of its video is not scored

      - alert: ProdiscSecondLookMissing
        expr: |
          sum without (result) (increase(prodisc_second_looks_total{result=~"overloaded|unavailable"}[30m]))
          > sum without (result) (increase(prodisc_second_looks_total[30m])) / 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Second looks are being skipped, so fewer events are caught

      - alert: ProdiscDeliveryFailing
        expr: |
          prodisc_outbox_oldest_seconds > 300
          or sum without (result) (increase(prodisc_notifications_total{result="dropped"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Messages are not reaching {{ $labels.sink }}

      - alert: ProdiscStoreFailing
        expr: prodisc_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The monitor cannot write to its data folder

      - alert: ProdiscWatcherRestarting
        expr: increase(prodisc_watcher_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: The process that reads the cameras keeps being replaced

      - alert: ProdiscReloadRefused
        expr: prodisc_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The monitor refused its camera file or model, and runs on the old settings
