import java.io.File;
import java.io.IOException;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/**
 * Acts while the preloaded library `faults` holds a concurrent closure open. Usage: DuringClosure
 * ACTION FOLDER, where the action is one of:
 *
 * <ul>
 *   <li>free-bytes, free-ints: G1 reclaims a humongous array that the daemon has marked.
 *   <li>exhaust: fills the heap, so that the collector gives the cycle up.
 *   <li>swap: keeps adding the same two objects to the barrier's log.
 *   <li>revive-array, revive-list: takes nodes back from a weak reference, which leaves them in this
 *       thread's unfinished log and nowhere else.
 *   <li>revive-flood: takes that array back for as long as the cycle lasts.
 * </ul>
 */
public final class DuringClosure {
  private static volatile Object sink;

  private static final int NODES = 200_000;

  private record Node(Node next, Object value) {}

  private DuringClosure() {}

  private static WeakReference<Object> weakNodes(boolean inArray, Object value) {
    Node[] nodes = new Node[NODES];
    Arrays.setAll(nodes, i -> new Node(i == 0 || inArray ? null : nodes[i - 1], value));
    return new WeakReference<>(inArray ? nodes : nodes[NODES - 1]);
  }

  private static void causeYoungCollections() {
    for (int i = 0; i < 100_000; i++) {
      sink = new byte[1000];
    }
  }

  private static void exhaust() {
    List<byte[]> hoard = new ArrayList<>();
    try {
      while (true) {
        hoard.add(new byte[50_000]);
      }
    } catch (OutOfMemoryError expected) {
      hoard.clear();
    }
  }

  private static void flood(WeakReference<Object> weak, Thread cycle) throws InterruptedException {
    Objects.requireNonNull(weak.get());
    for (int i = 0; i < 6; i++) {
      new Thread(
              () -> {
                while (cycle.isAlive()) {
                  for (int read = 0; read < 1000; read++) {
                    Objects.requireNonNull(weak.get());
                  }
                }
              })
          .start();
    }
    Thread.sleep(5);
  }

  public static void main(String[] arguments) throws InterruptedException, IOException {
    Map<Integer, Object> map = new HashMap<>();
    for (int i = 0; i < 50_000; i++) {
      map.put(i, "value " + i);
    }
    map.put(-1, arguments[0].equals("free-ints") ? new int[1 << 20] : new byte[4 << 20]);
    boolean revives = arguments[0].startsWith("revive");
    WeakReference<Object> weak = revives ? weakNodes(!arguments[0].endsWith("list"), map) : null;
    sink = revives ? map : null;
    if (arguments[0].startsWith("free") || arguments[0].equals("swap")) {
      causeYoungCollections();
    }
    Thread cycle = new Thread(System::gc);
    cycle.start();
    while (!new File(arguments[1], "held").exists()) {
      Thread.sleep(5);
    }
    map.put(-1, 0);
    if (arguments[0].equals("exhaust")) {
      exhaust();
    } else if (arguments[0].equals("swap")) {
      for (int i = 0; i < 10_000_000; i++) {
        map.put(1, map.put(2, map.get(1)));
      }
      cycle.join(30_000);
    } else if (arguments[0].equals("revive-flood")) {
      flood(weak, cycle);
    } else if (revives) {
      Objects.requireNonNull(weak.get());
    } else {
      causeYoungCollections();
    }
    new File(arguments[1], "go").createNewFile();
    cycle.join();
    System.out.println(map.values().stream().filter(value -> value instanceof String).count());
  }
}
