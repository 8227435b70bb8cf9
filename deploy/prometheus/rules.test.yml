# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 30s

tests:
  - name: Only a run that is running and finishes no round is stalled
    interval: 30s
    input_series:
      - {series: 'fedtaste_stage{run="stuck",stage="running"}', values: 1x140}
      - {series: 'fedtaste_rounds_total{run="stuck"}', values: 0+1x10 10x109 11x20}
      - {series: 'fedtaste_stage{run="slow",stage="running"}', values: 1x140}
      - {series: 'fedtaste_rounds_total{run="slow"}', values: 0x60 1x60 2x20}
      - {series: 'fedtaste_stage{run="done",stage="running"}', values: 0x140}
      - {series: 'fedtaste_rounds_total{run="done"}', values: 50x140}
      - {series: 'fedtaste_stage{run="late",stage="running"}', values: 0x100 1x40}
      - {series: 'fedtaste_rounds_total{run="late"}', values: 0x140}
    alert_rule_test:
      - {eval_time: 49m, alertname: FedTasteRoundStalled}
      - eval_time: 55m
        alertname: FedTasteRoundStalled
        exp_alerts:
          - exp_labels: {run: stuck, severity: warning}
            exp_annotations:
              summary: Run stuck has finished no round for 45 minutes.
              description: "`fedtaste-aggregator status` names the nodes that are awaited."
      - {eval_time: 62m, alertname: FedTasteRoundStalled}

  - name: Waiting is a lost quorum once the run has begun, unless it is brief
    interval: 1m
    input_series:
      - {series: 'fedtaste_stage{run="lost",stage="waiting"}', values: 0x4 1x9 0x5}
      - {series: 'fedtaste_set_up{run="lost"}', values: 1x20}
      - {series: 'fedtaste_stage{run="early",stage="waiting"}', values: 0x4 1x9 0x5}
      - {series: 'fedtaste_set_up{run="early"}', values: 0x20}
      - {series: 'fedtaste_incidents_total{run="early",kind="quorum_lost"}', values: 0x4 1x15}
      - {series: 'fedtaste_stage{run="new",stage="waiting"}', values: 1x20}
      - {series: 'fedtaste_set_up{run="new"}', values: 0x20}
      - {series: 'fedtaste_incidents_total{run="new",kind="quorum_lost"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 6m, alertname: FedTasteQuorumLost}
      - eval_time: 10m
        alertname: FedTasteQuorumLost
        exp_alerts:
          - exp_labels: {run: lost, severity: critical}
            exp_annotations:
              summary: Run lost has too few nodes to go on.
              description: Start the absent nodes again, or revoke those that will not return.
          - exp_labels: {run: early, severity: critical}
            exp_annotations:
              summary: Run early has too few nodes to go on.
              description: Start the absent nodes again, or revoke those that will not return.
      - {eval_time: 16m, alertname: FedTasteQuorumLost}

  - name: A rejection is reported once, even before the first scrape, and not again after a restart
    interval: 1m
    input_series:
      - {series: 'fedtaste_run_info{run="a"}', values: 1x59 stale _x28 1x10}
      - series: 'fedtaste_incidents_total{run="a",kind="rejected"}'
        values: 1x29 2x29 stale _x28 2x10
      - {series: 'fedtaste_incidents_total{run="a",kind="stale"}', values: 0+1x100}
    alert_rule_test:
      - eval_time: 1m
        alertname: FedTasteUpdatesRejected
        exp_alerts: &rejected
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: Run a has rejected answers in the last 15 minutes.
              description: The aggregator's `rejected` log events give each node and reason.
      - {eval_time: 25m, alertname: FedTasteUpdatesRejected}
      - {eval_time: 31m, alertname: FedTasteUpdatesRejected, exp_alerts: *rejected}
      - {eval_time: 50m, alertname: FedTasteUpdatesRejected}
      - {eval_time: 92m, alertname: FedTasteUpdatesRejected}

  - name: An aggregator may leave once its run is complete
    interval: 1m
    input_series:
      - {series: 'up{job="fedtaste",instance="crashed"}', values: 1x4 0x20}
      - series: 'fedtaste_stage{job="fedtaste",instance="crashed",run="a",stage="complete"}'
        values: 0x4 stale
      - {series: 'up{job="fedtaste",instance="finished"}', values: 1x4 0x20}
      - series: 'fedtaste_stage{job="fedtaste",instance="finished",run="b",stage="complete"}'
        values: 0x3 1 stale
      # A trial that was given up, then a whole run at the same address.
      - {series: 'up{job="fedtaste",instance="retried"}', values: 1x4 0x20}
      - series: 'fedtaste_stage{job="fedtaste",instance="retried",run="c",stage="complete"}'
        values: 0 0 stale
      - series: 'fedtaste_stage{job="fedtaste",instance="retried",run="d",stage="complete"}'
        values: _ _ 0 0 1 stale
    alert_rule_test:
      - {eval_time: 8m, alertname: FedTasteAggregatorDown}
      - eval_time: 20m
        alertname: FedTasteAggregatorDown
        exp_alerts:
          - exp_labels: {job: fedtaste, instance: crashed, severity: critical}
            exp_annotations:
              summary: The aggregator at crashed has gone, and its run is not complete.
              description: The same `serve` command carries on from the last finished round.
