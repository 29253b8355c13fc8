import java.lang.ref.Reference;
import java.lang.ref.SoftReference;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.Statement;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;

/**
 * Builds a heap of about the size given, and collects it. Usage: Heaps (map | graph | array | soft |
 * h2) MEGABYTES COLLECTIONS. With -Dturns=true it waits for a byte of input before each collection.
 */
public final class Heaps {
  private Heaps() {}

  private static final class Node {
    Node left;
    Node right;
    long value;
  }

  private static Map<String, Object> map(int megabytes) {
    SplittableRandom random = new SplittableRandom(1);
    Map<String, Object> map = new HashMap<>();
    for (int i = 0; i < megabytes * 6300; i++) {
      map.put("k" + random.nextLong(), List.of(1000L + i, 1000 + i));
    }
    return map;
  }

  /** Two random edges reach four fifths of the nodes. */
  private static Object graph(int megabytes) {
    SplittableRandom random = new SplittableRandom(1);
    Node[] nodes = new Node[megabytes * 41_000];
    Arrays.setAll(nodes, i -> new Node());
    System.gc(); // or each young collection would have to follow the edges
    for (Node node : nodes) {
      node.left = nodes[random.nextInt(nodes.length)];
      node.right = nodes[random.nextInt(nodes.length)];
    }
    return List.of(Arrays.copyOf(nodes, 100));
  }

  private static Object array(int megabytes) {
    Node[] nodes = new Node[megabytes * 30_000];
    Arrays.setAll(nodes, i -> new Node());
    return nodes;
  }

  private static Object soft(int megabytes) {
    List<Object> references = new LinkedList<>();
    while (references.size() < megabytes * 12_000) {
      references.add(new SoftReference<>(new Node()));
    }
    return references;
  }

  private static Object h2(int megabytes) throws Exception {
    Connection database = DriverManager.getConnection("jdbc:h2:mem:");
    try (Statement sql = database.createStatement()) {
      sql.execute("create table t(id bigint primary key, a int, b varchar, c double)");
      for (int batch = 0; batch < megabytes; batch++) {
        sql.execute(
            "insert into t select x, x * 7, 'row ' || x, x / 3e0 from system_range(%d, %d)"
                .formatted(batch * 4200, batch * 4200 + 4199));
      }
    }
    return database;
  }

  public static void main(String[] arguments) throws Exception {
    int megabytes = Integer.parseInt(arguments[1]);
    int count = Integer.parseInt(arguments[2]);
    Object root =
        switch (arguments[0]) {
          case "map" -> map(megabytes);
          case "graph" -> graph(megabytes);
          case "array" -> array(megabytes);
          case "soft" -> soft(megabytes);
          case "h2" -> h2(megabytes);
          default -> throw new IllegalArgumentException("unknown heap: " + arguments[0]);
        };
    System.out.println("built");
    for (int i = 0; i < count; i++) {
      if (Boolean.getBoolean("turns")) {
        System.out.println("waiting");
        System.in.read();
      }
      System.gc();
    }
    Reference.reachabilityFence(root);
  }
}
