groups:
  - name: gcoffload
    rules:
      - alert: GcoffloadDown
        expr: up{job="gcoffload"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: VMs on {{ $labels.instance }} are marking by themselves. Run gcoffload doctor.
      - alert: GcoffloadFallbacks
        # Not the reasons that are a VM's own choice, such as small_heap and backed_off.
        expr: rate(gcoffload_fallbacks_total{reason=~"no_daemon|daemon_.*|version|refused|stalled|deadline|denied|no_shared_memory|.*_limit"}[10m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: VMs keep falling back ({{ $labels.reason }}). Run gcoffload tenants.
      - alert: GcoffloadRefusals
        # For longer than the window, so that one burst does not fire it.
        expr: increase(gcoffload_refusals_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The daemon keeps refusing VMs ({{ $labels.reason }}). Run gcoffload doctor.
      - alert: GcoffloadLongPauses
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(gcoffload_pause_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One pause in a hundred is over a second. Run gcoffload history --timings.
      - alert: GcoffloadQueueNearlyFull
        expr: gcoffload_open_cycles / gcoffload_max_open_cycles > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon will soon refuse cycles. Add threads, or raise max-queue.
      - alert: GcoffloadGpuFailed
        expr: gcoffload_device_failed == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A GPU has failed, and the daemon has not restarted itself. Restart it.
