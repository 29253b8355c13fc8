import java.io.IOException;

/** CPU time that processes share. */
interface CpuLimit {
  /** Puts all of a process's threads under the limit, and those that it starts later. */
  void admit(ProcessHandle process) throws IOException, InterruptedException;
}
