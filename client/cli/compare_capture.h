// Holds the output of a process that `compare` runs, and words its failure.
#pragma once

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>

namespace gcoffload::cli {

class Capture {
 public:
  Capture() {
    if (file_ == nullptr) throw std::system_error(errno, std::generic_category(), "tmpfile");
    fcntl(descriptor(), F_SETFD, FD_CLOEXEC);
  }

  int descriptor() const { return fileno(file_.get()); }

  size_t Hash() const {
    size_t hash = 0;
    std::string part;
    for (off_t at = 0; !(part = Read(at)).empty(); at += kPart) {
      hash = std::hash<std::string>()(part) + 31 * hash;
    }
    return hash;
  }

  std::string LastLine() const {
    std::string text = Read(std::max<off_t>(0, lseek(descriptor(), 0, SEEK_END) - kPart));
    while (text.ends_with('\n')) text.pop_back();
    return text.substr(text.rfind('\n') + 1);
  }

 private:
  static constexpr off_t kPart = 1 << 16;

  std::string Read(off_t at) const {
    std::string text(kPart, '\0');
    text.resize(std::max<ssize_t>(0, pread(descriptor(), text.data(), text.size(), at)));
    return text;
  }

  std::unique_ptr<FILE, int (*)(FILE*)> file_{std::tmpfile(), std::fclose};
};

// "ended with status 2: there is no such file"
inline std::string HowItEnded(int wait_status, const Capture& errors) {
  const std::string said = errors.LastLine();
  return (WIFSIGNALED(wait_status)
              ? "ended with signal " + std::to_string(WTERMSIG(wait_status))
              : "ended with status " + std::to_string(WEXITSTATUS(wait_status))) +
         (said.empty() ? "" : ": " + said);
}

}  // namespace gcoffload::cli
