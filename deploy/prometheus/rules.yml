groups:
  - name: fedtaste
    rules:
      # Longer than --deadline-s (30 minutes by default), after which a slow node is left out.
      # The window and `for` add up to 45 minutes.
      - alert: FedTasteRoundStalled
        expr: |
          max by (run) (fedtaste_stage{stage="running"}) == 1
          and on (run)
          max by (run) (changes(fedtaste_rounds_total[3m])) == 0
        for: 42m
        labels:
          severity: warning
        annotations:
          summary: Run {{ $labels.run }} has finished no round for 45 minutes.
          description: "`fedtaste-aggregator status` names the nodes that are awaited."

      # Waiting before the set-up is no fault: the sites may take hours to encode their data.
      - alert: FedTasteQuorumLost
        expr: |
          max by (run) (fedtaste_stage{stage="waiting"}) == 1
          and on (run)
          (fedtaste_set_up == 1 or fedtaste_incidents_total{kind="quorum_lost"} > 0)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Run {{ $labels.run }} has too few nodes to go on.
          description: Start the absent nodes again, or revoke those that will not return.

      # The second clause catches rejections that came before the run's first scrape.
      - alert: FedTasteUpdatesRejected
        expr: |
          max by (run) (increase(fedtaste_incidents_total{kind="rejected"}[15m])) > 0
          or
          (
            max by (run) (fedtaste_incidents_total{kind="rejected"}) > 0
            unless on (run) last_over_time(fedtaste_run_info[1d] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: Run {{ $labels.run }} has rejected answers in the last 15 minutes.
          description: The aggregator's `rejected` log events give each node and reason.

      # Without the run's label, so that a run that was given up is forgotten when another begins.
      - record: instance:run_complete:max
        expr: max by (job, instance) (fedtaste_stage{stage="complete"})

      # An aggregator that was last seen with a complete run has left for a good reason.
      - alert: FedTasteAggregatorDown
        expr: |
          up{job="fedtaste"} == 0
          and on (job, instance)
          last_over_time(instance:run_complete:max[1d]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The aggregator at {{ $labels.instance }} has gone, and its run is not complete.
          description: The same `serve` command carries on from the last finished round.
