import com.sun.management.HotSpotDiagnosticMXBean;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.ref.PhantomReference;
import java.lang.ref.Reference;
import java.lang.ref.ReferenceQueue;
import java.lang.ref.SoftReference;
import java.lang.ref.WeakReference;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.WeakHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;

/** Prints one line for each thing that a program can see of its collector. */
public final class Semantics {
  private Semantics() {}

  /** Keeps an object where only the daemon finds it, away from HotSpot's roots. */
  private static final class Buried<T> {
    private Object next;

    Buried(T value) {
      next = value;
      for (int depth = 0; depth < 4; depth++) {
        next = new ArrayList<>(List.of(next));
      }
    }

    @SuppressWarnings("unchecked")
    T get() {
      Object value = next;
      for (int depth = 0; depth < 4; depth++) {
        value = ((List<?>) value).get(0);
      }
      return (T) value;
    }
  }

  /** Loaded anew by each Loader. */
  public static final class Plugin {
    private static final int[] STATE = {42};

    public Plugin() {}

    @Override
    public String toString() {
      return "plugin " + STATE[0];
    }
  }

  private static final class Loader extends ClassLoader {
    Object newPlugin() throws Exception {
      try (InputStream in = Semantics.class.getResourceAsStream("Semantics$Plugin.class")) {
        byte[] code = in.readAllBytes();
        return defineClass("Semantics$Plugin", code, 0, code.length).getConstructor().newInstance();
      }
    }
  }

  private static final class Finalizable {
    static final CountDownLatch INTACT = new CountDownLatch(1);
    final Buried<String> contents = new Buried<>(fresh("finalizable"));

    @Override
    @SuppressWarnings({"deprecation", "removal"})
    protected void finalize() {
      if (contents.get().equals("finalizable")) {
        INTACT.countDown();
      }
    }
  }

  private static String fresh(String text) {
    return new StringBuilder(text).toString();
  }

  /** A concurrent cycle may leave garbage for the next. */
  private static boolean collectUntil(BooleanSupplier condition) {
    for (int cycle = 0; cycle < 5; cycle++) {
      System.gc();
      if (condition.getAsBoolean()) {
        return true;
      }
    }
    return false;
  }

  private static void references() throws InterruptedException {
    Buried<String> kept = new Buried<>(fresh("kept"));
    Buried<Reference<String>> toKept = new Buried<>(new WeakReference<>(kept.get()));
    Buried<Reference<String>> toDead = new Buried<>(new WeakReference<>(fresh("dead")));
    Buried<Reference<Buried<String>>> soft =
        new Buried<>(new SoftReference<>(new Buried<>(fresh("soft"))));
    ReferenceQueue<String> queue = new ReferenceQueue<>();
    Buried<Reference<String>> phantom = new Buried<>(new PhantomReference<>(fresh("gone"), queue));
    Buried<WeakHashMap<String, Buried<String>>> map = new Buried<>(new WeakHashMap<>());
    map.get().put(kept.get(), new Buried<>(fresh("value")));
    new Finalizable();

    System.out.println("weak cleared: " + collectUntil(() -> toDead.get().refersTo(null)));
    System.out.println("weak kept: " + toKept.get().get());
    Buried<String> softly = soft.get().get();
    System.out.println("soft kept: " + (softly == null ? null : softly.get()));
    System.out.println("phantom queued: " + (queue.remove(60_000) == phantom.get()));
    System.out.println("weak map: " + map.get().get(kept.get()).get());
    System.out.println("finalized: " + Finalizable.INTACT.await(60, TimeUnit.SECONDS));
  }

  /** Each link needs HotSpot and then the daemon, so this outlasts the rounds. */
  private static void chainOfSoftReferences() {
    Object[] link = null;
    for (int i = 0; i < 24; i++) {
      List<Object> ballast = new ArrayList<>();
      ballast.add(link == null ? null : new SoftReference<>(link));
      for (int j = 0; j < 70_000; j++) {
        ballast.add(new Object());
      }
      link = new Object[] {ballast};
    }
    System.gc();
    int length = 0;
    for (; link != null; length++) {
      Reference<?> next = (Reference<?>) ((List<?>) link[0]).get(0);
      link = next == null ? null : (Object[]) next.get();
    }
    System.out.println("soft chain: " + length);
  }

  private static void hashesAndLocks() {
    Buried<List<Object>> objects = new Buried<>(new ArrayList<>());
    List<Object> garbage = new ArrayList<>();
    int[] hashes = new int[20_000];
    for (int i = 0; i < hashes.length; i++) {
      garbage.add(new byte[100]);
      objects.get().add(i % 2 == 0 ? new Object() : new int[i % 7]);
      hashes[i] = System.identityHashCode(objects.get().get(i));
    }
    Buried<Object> lock = new Buried<>(new Object());
    synchronized (lock.get()) {
      garbage.clear(); // so that the rest move
      System.gc();
      System.out.println("lock held: " + Thread.holdsLock(lock.get()));
    }
    int same = 0;
    for (int i = 0; i < hashes.length; i++) {
      same += hashes[i] == System.identityHashCode(objects.get().get(i)) ? 1 : 0;
    }
    System.out.println("hashes kept: " + same);
  }

  /** Debian's 17.0.15 has JDK-8297499: by itself it unloads the class of a live array. */
  private static boolean mayLoseAnArraysClass() {
    HotSpotDiagnosticMXBean vm = ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class);
    return Runtime.version().feature() == 17
        && Boolean.parseBoolean(vm.getVMOption("UseParallelGC").getValue());
  }

  private static Object arrayOfPlugins() throws Exception {
    Object plugin = new Loader().newPlugin();
    Object[] array = (Object[]) java.lang.reflect.Array.newInstance(plugin.getClass(), 1);
    array[0] = mayLoseAnArraysClass() ? plugin : null;
    return array;
  }

  private static void classUnloading() throws Exception {
    Buried<Object> instance = new Buried<>(new Loader().newPlugin());
    Buried<Object> array = new Buried<>(arrayOfPlugins());
    Reference<?> ofInstance = new WeakReference<>(instance.get().getClass().getClassLoader());
    Reference<?> ofArray = new WeakReference<>(array.get().getClass().getClassLoader());
    Reference<?> unused = new WeakReference<>(new Loader().newPlugin().getClass().getClassLoader());
    System.out.println("loader unloaded: " + collectUntil(() -> unused.refersTo(null)));
    System.out.println("loaders kept: " + !(ofInstance.refersTo(null) || ofArray.refersTo(null)));
    System.out.println(instance.get() + " and " + array.get().getClass().getName());
  }

  private static void humongousObjects() {
    Buried<Object[]> table = new Buried<>(new Object[700_000]);
    Buried<long[]> numbers = new Buried<>(new long[600_000]);
    for (int i = 0; i < table.get().length; i += 1000) {
      table.get()[i] = "entry " + i;
    }
    numbers.get()[599_999] = 7;
    Reference<byte[]> dead = new WeakReference<>(new byte[5 << 20]);
    System.out.println("humongous freed: " + collectUntil(() -> dead.refersTo(null)));
    System.out.println("humongous kept: " + table.get()[699_000] + ", " + numbers.get()[599_999]);
  }

  /** Virtual threads keep their frames in the heap. JDK 17 has none, and uses a pool. */
  private static void parkedThreads() throws Exception {
    boolean virtual = Runtime.version().feature() >= 21;
    ExecutorService threads =
        virtual
            ? (ExecutorService)
                Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null)
            : Executors.newFixedThreadPool(8);
    CountDownLatch collected = new CountDownLatch(1);
    CountDownLatch parked = new CountDownLatch(virtual ? 2000 : 8);
    List<Future<Integer>> results = new ArrayList<>();
    for (int i = 0; i < 2000; i++) {
      int number = i;
      results.add(
          threads.submit(
              () -> {
                Buried<int[]> local = new Buried<>(new int[] {number});
                parked.countDown();
                collected.await();
                return local.get()[0];
              }));
    }
    parked.await();
    System.gc();
    collected.countDown();
    long sum = 0;
    for (Future<Integer> result : results) {
      sum += result.get();
    }
    threads.shutdown();
    System.out.println("threads: " + sum);
  }

  private static void subprocess() throws Exception {
    Process child = new ProcessBuilder("echo", "from a child").start();
    System.out.print(new String(child.getInputStream().readAllBytes(), "UTF-8"));
    child.waitFor();
  }

  private static void heapDump() throws Exception {
    Buried<String> marker = new Buried<>(fresh("pmud eht ni"));
    marker = new Buried<>(new StringBuilder(marker.get()).reverse().toString());
    Path file = Files.createTempDirectory("semantics").resolve("heap.hprof");
    ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class)
        .dumpHeap(file.toString(), true);
    String dump = new String(Files.readAllBytes(file), "ISO-8859-1");
    System.out.println("heap dump complete: " + dump.contains(marker.get()));
    Files.delete(file);
    Files.delete(file.getParent());
  }

  public static void main(String[] arguments) throws Exception {
    references();
    hashesAndLocks();
    subprocess();
    classUnloading();
    humongousObjects();
    parkedThreads();
    heapDump();
    chainOfSoftReferences();
  }
}
