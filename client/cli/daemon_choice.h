// Which daemon a command talks to: the one in the socket directory, or a private one.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace gcoffload::cli {

// `flag` (the value of --socket-dir) unless empty, else $GCOFFLOAD_SOCKET_DIR, else /run/gcoffload.
std::string SocketDir(const std::string& flag);

// The daemon for a command that marks. Where no directory was named and no daemon answers in the
// default one, this starts a private gcoffloadd. That daemon and its directory go when this object
// does, or when this process ends in any way, SIGKILL included; but not before the last process
// that was given the directory in its environment. A named one is used as it is, even if nothing
// answers.
//
// Construct it before starting threads. It installs no signal handler, and adds one child process.
class DaemonChoice {
 public:
  enum class Notice { kOnStandardError, kKept };

  // Any `private_flags` ask for a private gcoffloadd. Throws if one is needed and does not start.
  explicit DaemonChoice(const std::string& socket_dir_flag,
                        const std::vector<std::string>& private_flags = {},
                        Notice notice = Notice::kOnStandardError);
  DaemonChoice(const DaemonChoice&) = delete;
  DaemonChoice& operator=(const DaemonChoice&) = delete;
  ~DaemonChoice() { StopPrivate(); }

  const std::string& socket_dir() const { return socket_dir_; }
  // That a private daemon was started unasked, if one was.
  const std::string& notice() const { return notice_; }
  bool is_private() const { return keeper_ > 0; }

 private:
  void StartPrivate(const std::vector<std::string>& flags);
  void StopPrivate();

  std::string socket_dir_;
  std::string notice_;
  pid_t keeper_ = 0;
  int lifeline_ = -1;
};

}  // namespace gcoffload::cli
