import java.io.IOException;
import java.nio.file.Path;

/** A service's life: it loads and warms up, goes under the limit, is measured, and then ramped. */
record Run(Method method, Service service, Configuration configuration, CpuLimit limit) {
  static final String WINDOW = "window";

  /** Leaves the logs and samples in `folder`. */
  Result measure(Path folder, boolean ramp) throws IOException, InterruptedException {
    try (Daemon daemon = startDaemon(folder.resolve("daemon.log"));
        Replicas jvms = new Replicas(daemon, folder)) {
      jvms.start(method, service, configuration.collector);
      return service.isBatchJob() ? measureJob(jvms) : measureServer(jvms, ramp);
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

  private Result measureJob(Replicas jvms)
      throws IOException, InterruptedException, ServiceJvm.Failure {
    jvms.admitTo(limit);
    Result.Window before = jvms.totals(configuration.collector);
    jvms.iterate(Method.ITERATIONS);
    return new Result(null, jvms.totals(configuration.collector).since(before), null, null);
  }

  private Result measureServer(Replicas jvms, boolean ramp)
      throws IOException, InterruptedException, ServiceJvm.Failure {
    int rate = method.rate(service);
    // The JIT compiler does most of its work here, where it takes nothing from the limit.
    jvms.serve(2 * rate, method.warmUpSeconds(), "warm-up");
    jvms.admitTo(limit);
    Result.Window before = jvms.totals(configuration.collector);
    Latencies latencies = jvms.serve(rate, method.seconds(), WINDOW);
    Result.Window window = jvms.totals(configuration.collector).since(before);
    double busy = window.cpuSeconds() / window.seconds() / method.cores();
    Integer highestRate =
        ramp ? new Ramp(jvms, rate, latencies, method.boundMs()).highestRate(busy) : null;
    return new Result(null, window, new Result.Quantiles(latencies), highestRate);
  }
}
