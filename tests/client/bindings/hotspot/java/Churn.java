import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;

/**
 * Threads move subtrees between trees, replace humongous arrays and drop finalizable objects, while
 * the main thread collects. Every node is checked at the end. Usage: Churn CYCLES.
 */
public final class Churn {
  private static final int THREADS = 2;
  private static final int TREES = 128;
  private static final int DEPTH = 10;
  private static volatile boolean stopping;

  private Churn() {}

  private static final class Node {
    Node left;
    Node right;
    final int[] depth;

    Node(int depth) {
      this.depth = new int[] {depth};
      if (depth > 0) {
        left = new Node(depth - 1);
        right = new Node(depth - 1);
      }
    }

    long count(int expectedDepth) {
      if (depth[0] != expectedDepth) {
        throw new AssertionError("a node was overwritten");
      }
      return expectedDepth == 0
          ? 1
          : 1 + left.count(expectedDepth - 1) + right.count(expectedDepth - 1);
    }
  }

  /** Leads to all of its thread's trees, and to one that only its finalizer sees. */
  private record Dropped(List<Node> trees, Node own) {
    @Override
    @SuppressWarnings({"deprecation", "removal"})
    protected void finalize() {
      try {
        own.count(3);
      } catch (AssertionError | RuntimeException error) {
        System.out.println("a finalizer found: " + error);
      }
    }
  }

  private static final class Mutator extends Thread {
    final List<Node> trees = new ArrayList<>();
    final List<Object> buffers = new ArrayList<>(List.of(0, 0, 0, 0));
    final SplittableRandom random = new SplittableRandom(1);

    Mutator() {
      while (trees.size() < TREES) {
        trees.add(new Node(DEPTH));
      }
    }

    Node anyNode(int depth) {
      Node node = trees.get(random.nextInt(TREES));
      for (int level = DEPTH; level > depth; level--) {
        node = random.nextBoolean() ? node.left : node.right;
      }
      return node;
    }

    @Override
    public void run() {
      for (long step = 0; !stopping; step++) {
        int depth = 1 + random.nextInt(DEPTH);
        Node one = anyNode(depth);
        Node other = anyNode(depth);
        Node moved = one.left;
        one.left = other.right;
        other.right = depth < 4 ? new Node(depth - 1) : moved;
        if (step % 20_000 == 0) {
          new Dropped(trees, new Node(3));
          buffers.set(
              random.nextInt(buffers.size()),
              random.nextInt(4) == 0 ? new int[300_000] : new byte[700_000]);
        }
      }
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    int cycles = Integer.parseInt(arguments[0]);
    List<Mutator> mutators = new ArrayList<>();
    while (mutators.size() < THREADS) {
      mutators.add(new Mutator());
    }
    mutators.forEach(Thread::start);
    for (int cycle = 0; cycle < cycles; cycle++) {
      System.gc();
      Thread.sleep(10);
    }
    stopping = true;
    long nodes = 0;
    for (Mutator mutator : mutators) {
      mutator.join();
      nodes += mutator.trees.stream().mapToLong(tree -> tree.count(DEPTH)).sum();
    }
    System.out.println(nodes + " nodes");
  }
}
