import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;

/** Medians and ranges in Markdown: a row for each service and configuration that has been run. */
final class Table {
  /** `value` is null for a run that did not measure it. */
  private record Column(String heading, int decimals, Function<Result, Number> value) {}

  private static final Column CPU = new Column("CPU, s", 1, run -> run.window().cpuSeconds());
  private static final Column GC_THREADS =
      new Column("GC threads", 1, run -> run.window().gcThreadSeconds());
  private static final Column DAEMON =
      new Column("Daemon", 1, run -> run.window().daemonSeconds());
  private static final Column MEMORY = new Column("Peak MiB", 0, run -> run.window().peakMib());
  private static final List<Column> SERVER_COLUMNS =
      List.of(
          new Column("p50, ms", 1, run -> run.latency().p50Ms()),
          new Column("p99", 0, run -> run.latency().p99Ms()),
          new Column("p99.9", 0, run -> run.latency().p999Ms()),
          new Column("Highest rate", 0, Result::highestRate),
          CPU,
          GC_THREADS,
          DAEMON,
          MEMORY);
  private static final List<Column> JOB_COLUMNS =
      List.of(
          new Column("Run, s", 1, run -> run.window().seconds()), CPU, GC_THREADS, DAEMON, MEMORY);

  private Table() {}

  /** The services are all servers, or all batch jobs. */
  static String of(Results results, List<Service> services) throws IOException {
    if (services.isEmpty()) return "";
    List<Column> columns = services.get(0).isBatchJob() ? JOB_COLUMNS : SERVER_COLUMNS;
    List<String> heading = new ArrayList<>(List.of("Service", "Collector", "Runs", "Offloaded"));
    columns.forEach(column -> heading.add(column.heading));
    StringBuilder text = new StringBuilder("\n" + line(heading));
    text.append(line(heading.stream().map(cell -> "---").toList()));
    for (Service service : services) {
      String name = service.title;
      for (Configuration configuration : Configuration.values()) {
        List<Result> runs =
            results.of(service, configuration).stream().map(Results.Entry::result).toList();
        if (runs.isEmpty()) continue;
        List<String> cells = new ArrayList<>(List.of(name, configuration.title(), count(runs)));
        List<Result> finished = runs.stream().filter(run -> run.failure() == null).toList();
        cells.add(offloaded(finished));
        columns.forEach(column -> cells.add(cell(column, finished)));
        text.append(line(cells));
        name = "";
      }
    }
    return text.toString();
  }

  private static String line(List<String> cells) {
    return "|" + String.join("|", cells) + "|\n";
  }

  private static String count(List<Result> runs) {
    List<String> failures = runs.stream().map(Result::failure).filter(Objects::nonNull).toList();
    if (failures.isEmpty()) return Integer.toString(runs.size());
    String causes = String.join(", ", failures.stream().distinct().toList());
    return "%d, of which %d failed: %s".formatted(runs.size(), failures.size(), causes);
  }

  private static String offloaded(List<Result> runs) {
    if (runs.isEmpty()) return "";
    return runs.stream().mapToLong(run -> run.window().offloaded()).sum()
        + "/"
        + runs.stream().mapToLong(run -> run.window().cycles()).sum();
  }

  private static String cell(Column column, List<Result> runs) {
    double[] values =
        runs.stream()
            .map(column.value)
            .filter(Objects::nonNull)
            .mapToDouble(Number::doubleValue)
            .sorted()
            .toArray();
    int count = values.length;
    if (count == 0) return "";
    String format = "%." + column.decimals + "f";
    String median = format.formatted((values[(count - 1) / 2] + values[count / 2]) / 2);
    String least = format.formatted(values[0]);
    String most = format.formatted(values[count - 1]);
    boolean isPart = column == GC_THREADS || column == DAEMON || column == MEMORY;
    if (isPart || least.equals(most)) return median;
    return median + " (" + least + "–" + most + ")";
  }
}
