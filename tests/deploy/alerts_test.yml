# For `promtool test rules`. Each case also has a healthy run, or a time before, for which nothing may fire.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: stalled, but neither just begun nor ended
    interval: 1m
    input_series:
      - {series: 'greenroom_env_steps_total{run="stuck"}', values: 0+100x4 400x20}
      - {series: 'greenroom_env_steps_total{run="well"}', values: 0+100x25}
      - {series: 'greenroom_env_steps_total{run="begun"}', values: _x10 0 0 0}
      - {series: 'greenroom_env_steps_total{run="ended"}', values: 0+100x8 stale}
    alert_rule_test:
      - {eval_time: 7m, alertname: GreenroomRunStalled}
      - eval_time: 13m
        alertname: GreenroomRunStalled
        exp_alerts:
          - exp_labels: {run: stuck, severity: critical}
            exp_annotations: {summary: stuck has trained on nothing for 5 minutes.}

  - name: unreachable
    interval: 1m
    input_series:
      - {series: 'up{job="greenroom", instance="killed:9464"}', values: 1 1 0x5}
      - {series: 'up{job="greenroom", instance="blink:9464"}', values: 1 1 1 1 1 0 1}
      - {series: 'up{job="ray", instance="node:8080"}', values: 0x7}
    alert_rule_test:
      - eval_time: 5m
        alertname: GreenroomRunUnreachable
        exp_alerts:
          - exp_labels: {job: greenroom, instance: "killed:9464", severity: critical}
            exp_annotations:
              summary: The run at killed:9464 does not answer. If it is gone for good, delete its target.

  - name: actors lost and not replaced
    interval: 1m
    input_series:
      - {series: 'greenroom_target_actors{run="short"}', values: 8x10}
      - {series: 'greenroom_live_actors{run="short"}', values: 8 8 5x8}
      - {series: 'greenroom_target_actors{run="mended"}', values: 8x10}
      - {series: 'greenroom_live_actors{run="mended"}', values: 8 8 5 5 8 8 8 8 7}
    alert_rule_test:
      - eval_time: 8m
        alertname: GreenroomActorsLost
        exp_alerts:
          - exp_labels: {run: short, severity: warning}
            exp_annotations: {summary: "short has lacked actors for 5 minutes, and now lacks 3."}

  - name: lag, learned from or dropped
    interval: 1m
    input_series:
      - {series: 'greenroom_lag_limit{run="late"}', values: 1x20}
      - {series: 'greenroom_policy_lag{run="late"}', values: 3x20}
      - {series: 'greenroom_env_steps_total{run="wasteful"}', values: 0+1000x20}
      - {series: 'greenroom_dropped_steps_total{run="wasteful"}', values: 0+200x20}
      - {series: 'greenroom_lag_limit{run="well"}', values: 1x20}
      - {series: 'greenroom_policy_lag{run="well"}', values: 1x20}
      - {series: 'greenroom_env_steps_total{run="well"}', values: 0+1000x20}
      - {series: 'greenroom_dropped_steps_total{run="well"}', values: 0+10x20}
    alert_rule_test:
      - eval_time: 12m
        alertname: GreenroomLagHigh
        exp_alerts:
          - exp_labels: {run: late, severity: warning}
            exp_annotations: {summary: "late learns from stale rollouts, or drops many for their age."}
          - exp_labels: {run: wasteful, severity: warning}
            exp_annotations: {summary: "wasteful learns from stale rollouts, or drops many for their age."}

  - name: non-finite data, until it is 10 minutes old
    interval: 1m
    input_series:
      - {series: 'greenroom_bad_steps_total{run="from-the-start"}', values: 2x20}
      - {series: 'greenroom_skipped_updates_total{run="diverging"}', values: 0 0 1x18}
      - {series: 'greenroom_bad_steps_total{run="well"}', values: 0x20}
      - {series: 'greenroom_skipped_updates_total{run="well"}', values: 0x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: GreenroomNonFiniteData
        exp_alerts:
          - exp_labels: {run: from-the-start, severity: warning}
            exp_annotations:
              summary: from-the-start left out steps or updates with NaN or infinity in the last 10 minutes.
          - exp_labels: {run: diverging, severity: warning}
            exp_annotations:
              summary: diverging left out steps or updates with NaN or infinity in the last 10 minutes.
      - {eval_time: 15m, alertname: GreenroomNonFiniteData}

  - name: checkpoint overdue, by the run's own interval
    interval: 1m
    input_series:
      - {series: 'greenroom_checkpoint_interval_seconds{run="hung"}', values: 30x10}
      - {series: 'greenroom_checkpoint_age_seconds{run="hung"}', values: 0+60x10}
      - {series: 'greenroom_checkpoint_interval_seconds{run="hourly"}', values: 3600x10}
      - {series: 'greenroom_checkpoint_age_seconds{run="hourly"}', values: 0+60x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: GreenroomCheckpointOverdue
        exp_alerts:
          - exp_labels: {run: hung, severity: critical}
            exp_annotations: {summary: hung has written no checkpoint for 5m 0s.}

  - name: a cost over its limit, but not one that has settled near it or come down
    interval: 1m
    input_series:
      - {series: 'greenroom_episode_cost{run="over", cost="heat"}', values: 40x20}
      - {series: 'greenroom_cost_limit{run="over", cost="heat"}', values: 25x20}
      - {series: 'greenroom_episode_cost{run="settled", cost="heat"}', values: 26x20}
      - {series: 'greenroom_cost_limit{run="settled", cost="heat"}', values: 25x20}
      - {series: 'greenroom_episode_cost{run="learning", cost="heat"}', values: 100-8x10 20x10}
      - {series: 'greenroom_cost_limit{run="learning", cost="heat"}', values: 25x20}
    alert_rule_test:
      - eval_time: 18m
        alertname: GreenroomCostOverLimit
        exp_alerts:
          - exp_labels: {run: over, cost: heat, severity: warning}
            exp_annotations:
              summary: over has been over its limit on heat for 15 minutes, and is at 40.
