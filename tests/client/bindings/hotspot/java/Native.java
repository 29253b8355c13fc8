import java.util.Arrays;

/** Native LIBRARY ACTION: collects, has native code do something to the process, and collects. */
public final class Native {
  private Native() {}

  private static native int forkToRead(byte[] bytes);

  private static native int finish(int child);

  private static native void filter(int call, boolean kills);

  public static void main(String[] arguments) {
    System.load(arguments[0]);
    System.gc();
    if (arguments[1].equals("fork")) {
      byte[] bytes = new byte[1 << 20];
      Arrays.fill(bytes, (byte) 1);
      int child = forkToRead(bytes);
      Arrays.fill(bytes, (byte) 2);
      System.out.println("the child saw " + finish(child));
    } else if (arguments[1].equals("exhaust")) {
      System.out.println(new long[Integer.MAX_VALUE / 2].length);
    } else {
      filter(Integer.parseInt(arguments[2]), arguments[1].equals("kill"));
      System.out.println("filtered");
    }
    for (int i = 0; i < 4; i++) {
      System.gc();
    }
  }
}
