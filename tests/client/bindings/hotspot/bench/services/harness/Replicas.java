import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A service's JVMs, usually one. They share the load, the limit and any daemon. */
final class Replicas implements AutoCloseable {
  private final List<ServiceJvm> jvms = new ArrayList<>();
  private final Daemon daemon;
  private final Path folder;

  Replicas(Daemon daemon, Path folder) {
    this.daemon = daemon;
    this.folder = folder;
  }

  /** Returns once all have loaded their data. */
  void start(Method method, Service service, Collector collector)
      throws IOException, InterruptedException, ServiceJvm.Failure {
    while (jvms.size() < service.replicas) {
      Path logs = jvms.isEmpty() ? folder : folder.resolve("replica-" + (jvms.size() + 1));
      Files.createDirectories(logs);
      jvms.add(new ServiceJvm(method, service, collector, service.heapMib(), daemon, logs));
    }
    awaitAll(0);
  }

  void admitTo(CpuLimit limit) throws IOException, InterruptedException {
    for (ServiceJvm jvm : jvms) limit.admit(jvm.handle());
  }

  /** Returns the latencies in the order of their times, and leaves them in a file of that name. */
  Latencies serve(int rate, int seconds, String name)
      throws IOException, InterruptedException, ServiceJvm.Failure {
    for (ServiceJvm jvm : jvms) jvm.startServing(rate / jvms.size(), seconds, name);
    awaitAll(seconds);
    int[] all = new int[rate / jvms.size() * seconds * jvms.size()];
    for (int replica = 0; replica < jvms.size(); replica++) {
      int[] own = jvms.get(replica).latencies(name).microseconds();
      for (int i = 0; i < own.length; i++) all[i * jvms.size() + replica] = own[i];
    }
    Latencies latencies = new Latencies(all);
    latencies.write(folder.resolve(name + ".latencies"));
    return latencies;
  }

  void iterate(int iterations) throws IOException, InterruptedException, ServiceJvm.Failure {
    for (ServiceJvm jvm : jvms) jvm.startIterating(iterations);
    awaitAll(0);
  }

  /** From their start. CPU time and memory include the daemon's. */
  Result.Window totals(Collector collector) throws IOException {
    double daemonSeconds = daemon == null ? 0 : daemon.cpuSeconds();
    double cpuSeconds = daemonSeconds;
    double gcSeconds = 0;
    double peakKib = daemon == null ? 0 : daemon.peakOwnKib();
    long cycles = 0;
    long offloaded = 0;
    long stopped = 0;
    for (ServiceJvm jvm : jvms) {
      cpuSeconds += jvm.cpuSeconds();
      gcSeconds += Usage.gcThreadSeconds(jvm.handle());
      peakKib += jvm.peakKib();
      // The agent counts a cycle at another moment than the log does, so the two are never mixed.
      ServiceJvm.Report report =
          daemon == null ? new ServiceJvm.Report(collector.cyclesIn(jvm.gcLog()), 0) : jvm.report();
      cycles += report.collections();
      offloaded += report.offloaded();
      stopped += Collector.stoppedCyclesIn(jvm.gcLog());
    }
    double now = System.nanoTime() / 1e9;
    return new Result.Window(
        now, cpuSeconds, gcSeconds, daemonSeconds, peakKib / 1024, cycles, offloaded, stopped);
  }

  @Override
  public void close() throws IOException {
    for (ServiceJvm jvm : jvms) jvm.close();
  }

  private void awaitAll(int seconds) throws IOException, InterruptedException, ServiceJvm.Failure {
    for (ServiceJvm jvm : jvms) jvm.awaitReady(seconds);
  }
}
