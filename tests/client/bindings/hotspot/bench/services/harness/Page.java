import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** services.md and services.svg, from the runs that a folder holds. */
final class Page {
  private final Results results;
  private final Host host;
  private final Method method;
  private final List<Service> servers = new ArrayList<>();
  private final List<Service> jobs = new ArrayList<>();
  private boolean hasRamp;
  private boolean hasDaemonOutside;

  Page(Results results) throws IOException {
    this.results = results;
    host = results.setting().host();
    method = results.setting().method();
    for (Service service : Service.values()) {
      List<Results.Entry> runs = new ArrayList<>();
      for (Configuration each : Configuration.values()) runs.addAll(results.of(service, each));
      if (!runs.isEmpty()) (service.isBatchJob() ? jobs : servers).add(service);
      hasRamp |= runs.stream().anyMatch(run -> run.result().highestRate() != null);
      hasDaemonOutside |= !results.of(service, Configuration.SHENANDOAH_OUTSIDE).isEmpty();
    }
  }

  void writeTo(Path folder) throws IOException, InterruptedException {
    Files.createDirectories(folder);
    String text =
        "# Results for Java services\n\n"
            + drawChart(folder.resolve("services.svg"))
            + "Medians, with ranges. Offloaded counts all runs' whole-heap cycles under load. CPU"
            + " and memory include the daemon's, and GC threads the agent's.\n"
            + Table.of(results, servers)
            + Table.of(results, jobs)
            + "\n## Method\n\n"
            + setting()
            + sizes()
            + load()
            + "\n[What bounds these figures](benchmarks.md#what-bounds-a-service).\n";
    Files.writeString(folder.resolve("services.md"), text);
  }

  private String drawChart(Path file) throws IOException, InterruptedException {
    for (Service service : servers) {
      Chart chart = Chart.of(results, service);
      if (chart == null) continue;
      chart.writeSvg(file);
      return "![%s's latency over time](%s)\n\n".formatted(service.title, file.getFileName());
    }
    Files.deleteIfExists(file);
    return "";
  }

  private String setting() {
    return """
        `./run bench services` ran on %s, with JDK %s and transparent huge pages at `%s`.
        After loading its data, the JVM shares a cgroup quota of %d CPU with the daemon%s.
        Nothing forces a collection.%s%s%s

        """
        .formatted(
            host.processor(),
            host.jdkVersion(),
            host.hugePages(),
            method.cores(),
            hasDaemonOutside ? ", unless that is \"outside\"" : "",
            method.c2() ? "" : " Only the C1 compiler runs, as C2 would outlast the warm-up.",
            options("JVM", method.javaOptions()),
            options("daemon", method.daemonOptions()));
  }

  private static String options(String whose, List<String> options) {
    return options.isEmpty() ? "" : " The %s has `%s`.".formatted(whose, String.join(" ", options));
  }

  private String sizes() throws IOException {
    List<String> sizes = new ArrayList<>();
    for (Service service : servers) {
      Results.Size size = results.size(service);
      sizes.add("%s %d MiB at %d requests/s".formatted(service.title, size.heapMib(), size.rate()));
    }
    for (Service service : jobs) {
      int heapMib = results.size(service).heapMib();
      sizes.add(
          "%s %d MiB for %d iterations of k-means"
              .formatted(service.title, heapMib, Method.ITERATIONS));
    }
    return "A heap is twice the least in which G1 runs [the service](../%s), to %d MiB:\n%s.\n"
        .formatted(Project.SOURCES.resolve("workloads"), LeastHeap.STEP_MIB,
            String.join(", ", sizes));
  }

  private String load() {
    if (servers.isEmpty()) return "";
    String load =
        """

        Threads in the JVM make requests for %d s, after %d s of warm-up outside the quota.
        Latency counts from when a request was due.
        """
            .formatted(method.seconds(), method.warmUpSeconds());
    if (!hasRamp) return load;
    return load
        + "The highest rate keeps p99 within %d ms for %d s, in steps of %d%%.\n"
            .formatted(method.boundMs(), Method.RAMP_STEP_SECONDS, Method.RAMP_STEP_PERCENT);
  }
}
