import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * Requests fall due at a fixed rate, whatever the service does. Latency counts from then, so a
 * stall of the service, or of these threads with it, is charged to every request that it delays.
 */
final class OpenLoop {
  private static final int CLIENTS = 4;
  /** An overloaded step ends this long after its time. A request left then counts its wait. */
  private static final long GRACE_NS = TimeUnit.SECONDS.toNanos(1);

  private final int rate;
  private final int[] microseconds;
  private final AtomicInteger next = new AtomicInteger();
  private final long start = System.nanoTime();

  private OpenLoop(int rate, int seconds) {
    this.rate = rate;
    microseconds = new int[rate * seconds];
  }

  /** Runs the harness's steps, each a line of "RATE SECONDS FILE", and never returns. */
  static void serve(Callable<Client> connect) {
    try {
      ExecutorService threads = Executors.newFixedThreadPool(CLIENTS);
      SplittableRandom seeds = new SplittableRandom(1);
      List<Client> clients = new ArrayList<>();
      while (clients.size() < CLIENTS) clients.add(connect.call());
      while (true) {
        String[] words = Harness.nextCommand().split(" ", 3);
        OpenLoop step = new OpenLoop(Integer.parseInt(words[0]), Integer.parseInt(words[1]));
        List<Future<Void>> running = new ArrayList<>();
        for (Client client : clients) {
          SplittableRandom random = seeds.split();
          running.add(threads.submit(() -> step.drive(client, random)));
        }
        for (Future<Void> client : running) client.get();
        new Latencies(step.microseconds).write(Path.of(words[2]));
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1); // the service's own threads would keep the JVM alive
    }
  }

  private Void drive(Client client, SplittableRandom random) throws Exception {
    long end = due(microseconds.length) + GRACE_NS;
    for (int i; (i = next.getAndIncrement()) < microseconds.length; ) {
      long due = due(i);
      for (long wait; (wait = due - System.nanoTime()) > 0; ) LockSupport.parkNanos(wait);
      if (System.nanoTime() - end < 0) client.request(random);
      microseconds[i] = (int) TimeUnit.NANOSECONDS.toMicros(System.nanoTime() - due);
    }
    return null;
  }

  private long due(int request) {
    return start + TimeUnit.SECONDS.toNanos(request) / rate;
  }
}
