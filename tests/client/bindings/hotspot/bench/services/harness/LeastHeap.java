import java.io.IOException;
import java.util.List;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(
    name = "least-heap",
    description = "Find the least heap in which G1 loads a service and serves it briefly.")
final class LeastHeap implements Callable<Void> {
  static final int STEP_MIB = 32;

  @Parameters(paramLabel = "SERVICE", description = "${COMPLETION-CANDIDATES}; default: all")
  private List<Service> services = List.of(Service.values());

  private final Method method = Method.usual(ServicesBench.JDK, Method.WARM_UP_SECONDS);

  @Override
  public Void call() throws IOException, InterruptedException {
    for (Service service : services) {
      service.compile();
      System.out.printf(
          "%s: %d MiB; Service.java has %d%n", service, search(service), service.leastHeapMib);
    }
    return null;
  }

  /** Walks from the recorded size, so it takes two tries if that is still right. */
  private int search(Service service) throws IOException, InterruptedException {
    int mib = service.leastHeapMib;
    if (works(service, mib)) {
      while (works(service, mib - STEP_MIB)) mib -= STEP_MIB;
      return mib;
    }
    while (!works(service, mib += STEP_MIB)) {
      if (mib >= service.heapMib()) throw new IOException(service + " fails in " + mib + " MiB");
    }
    return mib;
  }

  private boolean works(Service service, int mib) throws IOException, InterruptedException {
    try (Scratch logs = new Scratch();
        ServiceJvm jvm = new ServiceJvm(method, service, Collector.G1, mib, null, logs.path())) {
      jvm.awaitReady(0);
      if (service.isBatchJob()) {
        jvm.startIterating(1);
      } else {
        jvm.startServing(service.rate, method.seconds(), Run.WINDOW);
      }
      jvm.awaitReady(method.seconds());
      System.err.printf("%s in %d MiB: works%n", service, mib);
      return true;
    } catch (ServiceJvm.Failure failure) {
      System.err.printf("%s in %d MiB: %s%n", service, mib, failure.getMessage());
      return false;
    }
  }
}
