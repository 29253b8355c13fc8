import java.nio.file.Path;
import java.util.List;

/** All that two runs must share to be compared, besides the host and the service's size. */
record Method(
    String jdk,
    boolean c2,
    int cores,
    int warmUpSeconds,
    int seconds,
    int loadPercent,
    int boundMs,
    List<String> javaOptions,
    List<String> daemonOptions) {
  static final int WARM_UP_SECONDS = 8;
  static final int BOUND_MS = 100;
  static final int RAMP_STEP_SECONDS = 3;
  static final int RAMP_STEP_PERCENT = 10;
  static final int ITERATIONS = 4;

  static Method usual(String jdk, int seconds) {
    return new Method(jdk, false, 1, WARM_UP_SECONDS, seconds, 100, BOUND_MS, List.of(), List.of());
  }

  Path java() {
    return Path.of(jdk, "bin/java");
  }

  int rate(Service service) {
    return service.rate * loadPercent / 100;
  }
}
