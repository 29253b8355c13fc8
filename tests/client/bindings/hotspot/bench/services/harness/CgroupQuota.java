import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** A quota such as a container's CPU limit sets, in a cgroup that goes when the harness exits. */
final class CgroupQuota implements CpuLimit {
  private static final int PERIOD_US = 100_000;
  private final Path folder;
  /** The daemon reads the usage there, which version 1 may keep in a hierarchy of its own. */
  private final Path accounts;

  CgroupQuota(Path parent, int cores) throws IOException {
    folder = parent.resolve("gcoffload-bench-" + ProcessHandle.current().pid());
    if (!Files.exists(parent.resolve("cgroup.procs"))) {
      throw new IOException(parent + " is not a cgroup");
    }
    if (!Files.isWritable(parent)) {
      throw new IOException(
          "cannot create a cgroup in " + parent + ": run as root, or name yours with --cgroup");
    }
    Files.createDirectory(folder);
    Children.afterTheLast(() -> Files.delete(folder));
    Path separate = Path.of(folder.toString().replaceFirst("/cpu/", "/cpuacct/"));
    accounts = Files.isDirectory(separate.getParent()) ? separate : folder;
    if (!Files.exists(accounts)) {
      Files.createDirectory(accounts);
      Children.afterTheLast(() -> Files.delete(accounts));
    }
    if (Files.exists(folder.resolve("cpu.max"))) {
      write("cpu.max", cores * PERIOD_US + " " + PERIOD_US);
    } else if (Files.exists(folder.resolve("cpu.cfs_quota_us"))) {
      write("cpu.cfs_period_us", PERIOD_US);
      write("cpu.cfs_quota_us", cores * PERIOD_US);
    } else {
      throw new IOException(
          parent + " gives its children no cpu controller; add it in cgroup.subtree_control");
    }
  }

  /** The root of version 2's hierarchy, or of version 1's cpu controller. */
  static Path defaultParent() {
    Path root = Path.of("/sys/fs/cgroup");
    return Files.exists(root.resolve("cgroup.controllers")) ? root : root.resolve("cpu");
  }

  @Override
  public void admit(ProcessHandle process) throws IOException {
    write("cgroup.procs", process.pid());
    Files.writeString(
        accounts.resolve("cgroup.procs"), "" + process.pid(), StandardOpenOption.WRITE);
  }

  private void write(String file, Object value) throws IOException {
    Files.writeString(folder.resolve(file), value.toString(), StandardOpenOption.WRITE);
  }
}
