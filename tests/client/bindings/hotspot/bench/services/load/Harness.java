import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;

/** The measured JVM's line to the harness. Standard output also carries the JVM's own messages. */
final class Harness {
  static final String READY = "ready";
  private static final BufferedReader COMMANDS =
      new BufferedReader(new InputStreamReader(System.in));

  private Harness() {}

  /** Says that the JVM is idle, and waits. Exits once the harness has no more to ask. */
  static String nextCommand() throws IOException {
    System.out.println(READY);
    String command = COMMANDS.readLine();
    if (command == null) System.exit(0);
    return command;
  }
}
