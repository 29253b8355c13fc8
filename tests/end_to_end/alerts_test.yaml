rule_files: [../../deploy/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: gcoffload_refusals_total{instance="a", reason="max-heap"}
        values: 0+1x30
      - series: gcoffload_refusals_total{instance="a", reason="max-queue"}
        values: 0 0 500+0x28
    alert_rule_test:
      - {eval_time: 10m, alertname: GcoffloadRefusals, exp_alerts: []}
      - eval_time: 20m
        alertname: GcoffloadRefusals
        exp_alerts:
          - exp_labels: {instance: a, reason: max-heap, severity: warning}
            exp_annotations:
              summary: The daemon keeps refusing VMs (max-heap). Run gcoffload doctor.
  # Neither long concurrent cycles nor a VM's own choice to mark is a fault.
  - interval: 1m
    input_series:
      - series: gcoffload_concurrent_cycle_seconds_bucket{instance="a", le="1"}
        values: 0+0x30
      - series: gcoffload_concurrent_cycle_seconds_bucket{instance="a", le="3"}
        values: 0+9x30
      - series: gcoffload_concurrent_cycle_seconds_bucket{instance="a", le="+Inf"}
        values: 0+9x30
      - series: gcoffload_fallbacks_total{instance="a", reason="backed_off"}
        values: 0+60x30
      - series: gcoffload_fallbacks_total{instance="a", reason="stalled"}
        values: 0+60x30
    alert_rule_test:
      - {eval_time: 25m, alertname: GcoffloadLongPauses, exp_alerts: []}
      - eval_time: 25m
        alertname: GcoffloadFallbacks
        exp_alerts:
          - exp_labels: {instance: a, reason: stalled, severity: warning}
            exp_annotations:
              summary: VMs keep falling back (stalled). Run gcoffload tenants.
