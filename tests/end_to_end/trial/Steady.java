import java.util.Arrays;
import java.util.SplittableRandom;

/**
 * Stands in for a service. It replaces part of its heap, collects, checks all of it and prints the
 * round's number, until it is stopped. Usage: Steady MEGABYTES.
 */
public final class Steady {
  private static final int NODES_IN_A_MEGABYTE = 1000;

  private Steady() {}

  private record Node(Node next, long[] payload) {}

  private static Node chain(int number) {
    Node head = null;
    for (int i = 0; i < NODES_IN_A_MEGABYTE; i++) {
      head = new Node(head, new long[126]);
      head.payload[0] = number;
    }
    return head;
  }

  private static void check(Node head, int number) {
    int length = 0;
    for (Node node = head; node != null && node.payload[0] == number; node = node.next) {
      length++;
    }
    if (length != NODES_IN_A_MEGABYTE) {
      throw new AssertionError("chain " + number + " has " + length + " sound nodes");
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    Node[] chains = new Node[Integer.parseInt(arguments[0])];
    Arrays.setAll(chains, Steady::chain);
    SplittableRandom random = new SplittableRandom(1);
    for (int round = 1; ; round++) {
      int replaced = random.nextInt(chains.length);
      chains[replaced] = chain(replaced);
      System.gc();
      for (int number = 0; number < chains.length; number++) {
        check(chains[number], number);
      }
      System.out.println(round);
      Thread.sleep(1000);
    }
  }
}
