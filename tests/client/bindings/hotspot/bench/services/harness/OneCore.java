import java.io.IOException;

/** A limit that needs no privilege: all threads run on the same core. */
final class OneCore implements CpuLimit {
  @Override
  public void admit(ProcessHandle process) throws IOException, InterruptedException {
    String core = Long.toString(Usage.status(ProcessHandle.current(), "Cpus_allowed_list"));
    String[] command = {"taskset", "--all-tasks", "--cpu-list", "--pid", core, "" + process.pid()};
    // taskset fails if a thread ends meanwhile, as the JIT compiler's do.
    for (int attempt = 0; attempt < 3; attempt++) {
      if (Children.succeeds(command)) return;
    }
    throw new IOException("taskset cannot move process " + process.pid() + " to core " + core);
  }
}
