import java.io.IOException;
import java.nio.file.Path;

/** One JVM's life: it loads and warms up, goes under the limit, is measured, and then ramped. */
record Run(Method method, Service service, Configuration configuration, CpuLimit limit) {
  static final String WINDOW = "window";

  /** Leaves the logs and samples in `folder`. */
  Result measure(Path folder, boolean ramp) throws IOException, InterruptedException {
    try (Daemon daemon = startDaemon(folder.resolve("daemon.log"));
        ServiceJvm jvm =
            new ServiceJvm(
                method, service, configuration.collector, service.heapMib(), daemon, folder)) {
      jvm.awaitReady();
      return service.isBatchJob() ? measureJob(jvm) : measureServer(jvm, ramp);
    } catch (ServiceJvm.Failure failure) {
      return new Result(failure.getMessage(), null, null, null);
    }
  }

  private Daemon startDaemon(Path log) throws IOException, InterruptedException {
    return switch (configuration.offload) {
      case NONE -> null;
      case INSIDE_LIMIT -> new Daemon(method, limit, log);
      case OUTSIDE_LIMIT -> new Daemon(method, process -> {}, log);
    };
  }

  private Result measureJob(ServiceJvm jvm)
      throws IOException, InterruptedException, ServiceJvm.Failure {
    limit.admit(jvm.handle());
    Reading before = read(jvm);
    jvm.iterate(Method.ITERATIONS);
    return new Result(null, since(before, jvm), null, null);
  }

  private Result measureServer(ServiceJvm jvm, boolean ramp)
      throws IOException, InterruptedException, ServiceJvm.Failure {
    int rate = method.rate(service);
    // The JIT compiler does most of its work here, where it takes nothing from the limit.
    jvm.serve(2 * rate, method.warmUpSeconds(), "warm-up");
    limit.admit(jvm.handle());
    Reading before = read(jvm);
    Latencies latencies = jvm.serve(rate, method.seconds(), WINDOW);
    Result.Window window = since(before, jvm);
    double busy = window.cpuSeconds() / window.seconds() / method.cores();
    Integer highestRate =
        ramp ? new Ramp(jvm, rate, latencies, method.boundMs()).highestRate(busy) : null;
    return new Result(null, window, new Result.Quantiles(latencies), highestRate);
  }

  private record Reading(
      long nanoTime, double cpuSeconds, String gcLog, ServiceJvm.Report report) {}

  private Reading read(ServiceJvm jvm) throws IOException {
    boolean offloads = configuration.offload != Configuration.Offload.NONE;
    return new Reading(
        System.nanoTime(), jvm.cpuSeconds(), jvm.gcLog(), offloads ? jvm.report() : null);
  }

  private Result.Window since(Reading before, ServiceJvm jvm) throws IOException {
    Reading now = read(jvm);
    String gcLog = now.gcLog.substring(before.gcLog.length());
    // The agent counts a cycle at another moment than the log does, so the two are never mixed.
    boolean reported = now.report != null;
    return new Result.Window(
        (now.nanoTime - before.nanoTime) / 1e9,
        now.cpuSeconds - before.cpuSeconds,
        jvm.peakMib(),
        reported
            ? now.report.collections() - before.report.collections()
            : configuration.collector.cyclesIn(gcLog),
        reported ? now.report.offloaded() - before.report.offloaded() : 0,
        Collector.stoppedCyclesIn(gcLog));
  }
}
