import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Usage: Referents OWNERS COLLECTIONS. Each owner has a cleaning action and a weak entry, and one in
 * a hundred is dropped. With -Dturns=true it waits for a byte of input before each collection.
 */
public final class Referents {
  private Referents() {}

  public static void main(String[] arguments) throws Exception {
    int count = Integer.parseInt(arguments[0]);
    Cleaner cleaner = Cleaner.create();
    AtomicInteger cleaned = new AtomicInteger();
    Map<Object, Integer> entries = new WeakHashMap<>();
    List<Object> owners = new ArrayList<>();
    for (int i = 0; i < count; i++) {
      owners.add(new Object());
      cleaner.register(owners.get(i), cleaned::incrementAndGet);
      entries.put(owners.get(i), i);
    }
    System.gc();
    for (int i = 0; i < count; i += 100) {
      owners.set(i, null);
    }
    System.out.println("built");
    for (int i = 0; i < Integer.parseInt(arguments[1]); i++) {
      if (Boolean.getBoolean("turns")) {
        System.out.println("waiting");
        System.in.read();
      }
      System.gc();
    }
    int kept = count - count / 100;
    for (int i = 0; i < 300 && (cleaned.get() < count - kept || entries.size() > kept); i++) {
      Thread.sleep(10);
    }
    System.out.println(cleaned + " cleaned, " + entries.size() + " kept");
    Reference.reachabilityFence(owners);
  }
}
