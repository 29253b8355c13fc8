import java.io.IOException;

/** Finds the highest rate that keeps p99 within a bound. All runs step through the same rates. */
record Ramp(Replicas jvms, int baseRate, Latencies atBaseRate, int boundMs) {
  private static final double GROWTH = 1 + Method.RAMP_STEP_PERCENT / 100.0;
  /** About half of the base rate. Below it a step could hold just for having no cycle. */
  private static final int LOWEST_STEP = -7;

  /**
   * Starts at the rate that would fill the limit, of which the base rate used the share `busy`.
   * Goes up while steps hold, or else down until one does. Returns 0 if none does, and null if the
   * JVM failed before one had.
   */
  Integer highestRate(double busy) throws IOException, InterruptedException {
    int step = (int) Math.floor(-Math.log(busy) / Math.log(GROWTH));
    Integer highest = null;
    try {
      for (int up = step; holds(up); up++) highest = rate(up);
      while (highest == null) {
        if (--step < LOWEST_STEP) return 0;
        if (holds(step)) highest = rate(step);
      }
    } catch (ServiceJvm.Failure failure) {
      System.err.println("The JVM failed in the ramp: " + failure.getMessage());
    }
    return highest;
  }

  private boolean holds(int step) throws IOException, InterruptedException, ServiceJvm.Failure {
    int rate = rate(step);
    Latencies latencies =
        step == 0 ? atBaseRate : jvms.serve(rate, Method.RAMP_STEP_SECONDS, "ramp-" + rate);
    return latencies.quantileMs(990) <= boundMs;
  }

  private int rate(int step) {
    return (int) Math.round(baseRate * Math.pow(GROWTH, step));
  }
}
