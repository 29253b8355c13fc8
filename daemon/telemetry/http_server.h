// A few read-only pages over HTTP. prometheus-cpp's own server can serve nothing but metrics, and
// as Debian builds it, has no IPv6.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "shm/descriptor.h"

struct MHD_Daemon;

namespace gcoffload::daemon {

// `address` is HOST:PORT, or [HOST]:PORT for IPv6. Throws std::system_error if the kernel refuses,
// and std::runtime_error for an unknown host.
Descriptor ListenOn(const std::string& address);

class HttpServer {
 public:
  struct Page {
    unsigned status;
    std::string text;
  };
  // By path. They are called on the server's thread.
  using Pages = std::map<std::string, std::function<Page()>>;

  // `socket` is ListenOn's.
  HttpServer(const Descriptor& socket, Pages pages);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

 private:
  Pages pages_;
  MHD_Daemon* server_;
};

}  // namespace gcoffload::daemon
