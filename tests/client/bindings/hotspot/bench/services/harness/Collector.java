import java.util.regex.Pattern;

enum Collector {
  SHENANDOAH("Shenandoah", "-XX:+UseShenandoahGC", "Pause Init Mark"),
  G1("G1", "-XX:+UseG1GC", "Concurrent Mark Cycle \\d|Pause Full"),
  ZGC("Generational ZGC", "-XX:+UseZGC", "Major Collection.*->");

  private static final Pattern STOPPED = Pattern.compile("Pause (Degenerated|Full).*->");

  final String title;
  final String flag;
  private final Pattern cycle;

  Collector(String title, String flag, String cycle) {
    this.title = title;
    this.flag = flag;
    this.cycle = Pattern.compile(cycle);
  }

  /** Those that mark the whole heap. */
  long cyclesIn(String gcLog) {
    return cycle.matcher(gcLog).results().count();
  }

  /** Those that the collector had to finish with the world stopped. */
  static long stoppedCyclesIn(String gcLog) {
    return STOPPED.matcher(gcLog).results().count();
  }
}
