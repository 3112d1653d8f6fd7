groups:
  - name: greenroom
    rules:
      - alert: GreenroomRunStalled
        # The other terms leave out a run that has just begun, and one that has ended.
        expr: >-
          changes(greenroom_env_steps_total[5m]) == 0
          and greenroom_env_steps_total offset 5m
          and greenroom_env_steps_total
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has trained on nothing for 5 minutes."

      - alert: GreenroomRunUnreachable
        # A run that ends in order withdraws its target, so one that is left has been killed or cut off.
        expr: up{job="greenroom"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The run at {{ $labels.instance }} does not answer. If it is gone for good, delete its target."

      - alert: GreenroomActorsLost
        expr: greenroom_target_actors - greenroom_live_actors > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has lacked actors for 5 minutes, and now lacks {{ $value }}."

      - alert: GreenroomLagHigh
        # An async run drops what is too old, so its lag shows as waste.
        expr: >-
          greenroom_policy_lag > greenroom_lag_limit + 1
          or
          increase(greenroom_dropped_steps_total[5m]) > 0.1 * (increase(greenroom_env_steps_total[5m]) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} learns from stale rollouts, or drops many for their age."

      - alert: GreenroomNonFiniteData
        # Unlike increase(), this also sees what happened before the first scrape.
        expr: >-
          (greenroom_bad_steps_total > 0 unless greenroom_bad_steps_total <= greenroom_bad_steps_total offset 10m)
          or
          (greenroom_skipped_updates_total > 0
            unless greenroom_skipped_updates_total <= greenroom_skipped_updates_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} left out steps or updates with NaN or infinity in the last 10 minutes."

      - alert: GreenroomCheckpointOverdue
        expr: greenroom_checkpoint_age_seconds > 2 * greenroom_checkpoint_interval_seconds + 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has written no checkpoint for {{ $value | humanizeDuration }}."

      - alert: GreenroomCostOverLimit
        # A run that has settled stays near its limit, on either side.
        expr: greenroom_episode_cost > greenroom_cost_limit + 0.1 * abs(greenroom_cost_limit)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has been over its limit on {{ $labels.cost }} for 15 minutes, and is at {{ $value }}."
