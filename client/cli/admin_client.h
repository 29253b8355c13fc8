// Calls on admin.sock. Results are JSON with the .proto files' field names and numbers as numbers.
// Failures throw CommandError.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>

namespace gcoffload::cli {

using Json = nlohmann::ordered_json;

// Whether a record of the history is of a refusal, and so has no times.
inline bool IsRefusal(const Json& record) { return !record["refusal"].get<std::string>().empty(); }

// One of a status's `refusals`, as a line for people.
std::string DescribeRefusals(const Json& refusals);

class AdminClient {
 public:
  static std::unique_ptr<const AdminClient> Connect(const std::string& socket_dir_flag);
  virtual ~AdminClient() = default;

  virtual Json Status() const = 0;
  virtual Json Tenants() const = 0;
  virtual Json Cycles(uint32_t limit, uint64_t tenant) const = 0;
  // Returns only by throwing.
  virtual void Watch(uint64_t tenant, const std::function<void(const Json&)>& on_cycle) const = 0;
  virtual void Evict(uint64_t tenant) const = 0;
  virtual Json Drain(double seconds) const = 0;
  virtual void Resume() const = 0;
};

// In a module of its own: loading gRPC takes longer than a JVM's start, and `exec` has no use for
// it.
extern "C" const AdminClient* gcoffload_admin_client(int socket, const char* path);

}  // namespace gcoffload::cli
