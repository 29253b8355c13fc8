#include "daemon/telemetry/http_server.h"

#include <microhttpd.h>
#include <netdb.h>

#include <memory>
#include <system_error>

namespace gcoffload::daemon {
namespace {

// Scrapers and probes are few, and each connection is a descriptor that a tenant cannot have.
constexpr unsigned kMostConnections = 64;
constexpr unsigned kIdleSeconds = 10;

HttpServer::Page Find(const HttpServer::Pages& pages, const char* path, std::string_view method) {
  const auto found = pages.find(path);
  if (found == pages.end()) return {MHD_HTTP_NOT_FOUND, "no such page\n"};
  if (method != "GET" && method != "HEAD") return {MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n"};
  return found->second();
}

MHD_Result Answer(void* pages, MHD_Connection* connection, const char* path, const char* method,
                  const char*, const char*, size_t*, void**) try {
  HttpServer::Page page = Find(*static_cast<const HttpServer::Pages*>(pages), path, method);
  const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
      MHD_create_response_from_buffer(page.text.size(), page.text.data(), MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (response == nullptr) return MHD_NO;
  // The version tells Prometheus which of its formats this is.
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CONTENT_TYPE,
                          "text/plain; version=0.0.4; charset=utf-8");
  return MHD_queue_response(connection, page.status, response.get());
} catch (const std::bad_alloc&) {
  return MHD_NO;
}

}  // namespace

Descriptor ListenOn(const std::string& address) {
  const size_t colon = address.rfind(':');
  const bool ipv6 = address.starts_with('[');
  const std::string host = ipv6 ? address.substr(1, colon - 2) : address.substr(0, colon);
  const addrinfo wanted{.ai_family = ipv6 ? AF_INET6 : AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), address.c_str() + colon + 1, &wanted, &found)) {
    throw std::runtime_error("cannot find the host " + host + ": " + gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(found, freeaddrinfo);
  Descriptor listener(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int reuse = 1;  // or a restart would wait for the old connections to time out
  if (!listener ||
      setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse) != 0 ||
      bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on " + address);
  }
  return listener;
}

// The library closes the descriptor that it is given.
HttpServer::HttpServer(const Descriptor& socket, Pages pages)
    : pages_(std::move(pages)),
      server_(MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr,
                               Answer, &pages_, MHD_OPTION_LISTEN_SOCKET,
                               fcntl(socket.get(), F_DUPFD_CLOEXEC, 0), MHD_OPTION_CONNECTION_LIMIT,
                               kMostConnections, MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
                               MHD_OPTION_END)) {
  if (server_ == nullptr) throw std::runtime_error("cannot start the HTTP server");
}

HttpServer::~HttpServer() { MHD_stop_daemon(server_); }

}  // namespace gcoffload::daemon
