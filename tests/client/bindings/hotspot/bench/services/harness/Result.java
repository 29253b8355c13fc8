/**
 * One run. A run that failed has only `failure`. A batch job has no `latency`, and `highestRate` is
 * there only after a ramp.
 */
record Result(String failure, Window window, Quantiles latency, Integer highestRate) {
  /** What was counted under the measured load. */
  record Window(
      double seconds,
      double cpuSeconds,
      double gcThreadSeconds,
      double daemonSeconds,
      double peakMib,
      long cycles,
      long offloaded,
      long stoppedCycles) {
    Window since(Window before) {
      return new Window(
          seconds - before.seconds,
          cpuSeconds - before.cpuSeconds,
          gcThreadSeconds - before.gcThreadSeconds,
          daemonSeconds - before.daemonSeconds,
          peakMib,
          cycles - before.cycles,
          offloaded - before.offloaded,
          stoppedCycles - before.stoppedCycles);
    }
  }

  record Quantiles(double p50Ms, double p99Ms, double p999Ms) {
    Quantiles(Latencies all) {
      this(all.quantileMs(500), all.quantileMs(990), all.quantileMs(999));
    }
  }

  String inWords() {
    if (failure != null) return "failed: " + failure;
    String time =
        latency == null
            ? "%.1f s".formatted(window.seconds)
            : "p50 %.1f ms, p99 %.1f ms, p99.9 %.1f ms"
                .formatted(latency.p50Ms, latency.p99Ms, latency.p999Ms);
    return "%s; CPU %.1f s, %.1f for GC; %d of %d cycles offloaded, %d degenerated or full%s"
        .formatted(
            time,
            window.cpuSeconds,
            window.gcThreadSeconds + window.daemonSeconds,
            window.offloaded,
            window.cycles,
            window.stoppedCycles,
            highestRate == null ? "" : "; up to " + highestRate + " requests/s");
  }
}
