#include <grpcpp/create_channel_posix.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include "client/cli/admin_client.h"
#include "client/cli/exit_code.h"
#include "gcoffload/v1/admin.grpc.pb.h"

namespace gcoffload::cli {
namespace {

using Stub = v1::Admin::Stub;
using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr double kPatienceSeconds = 5;

Json ToJson(const Message& message);

// A refused cycle has no engine of the daemon's.
std::string EngineName(int engine) {
  return engine == v1::ENGINE_CUDA ? "cuda" : engine == v1::ENGINE_CPU ? "cpu" : "local";
}

Json SingleValue(const Message& message, const Field* field) {
  const google::protobuf::Reflection& values = *message.GetReflection();
  switch (field->cpp_type()) {
    case Field::CPPTYPE_UINT32:
      return values.GetUInt32(message, field);
    case Field::CPPTYPE_UINT64:
      return values.GetUInt64(message, field);
    case Field::CPPTYPE_DOUBLE:
      return values.GetDouble(message, field);
    case Field::CPPTYPE_BOOL:
      return values.GetBool(message, field);
    case Field::CPPTYPE_STRING:
      return values.GetString(message, field);
    case Field::CPPTYPE_ENUM:
      return EngineName(values.GetEnumValue(message, field));
    default:
      return values.HasField(message, field) ? ToJson(values.GetMessage(message, field)) : Json();
  }
}

// Protobuf's own JSON would write 64-bit numbers as strings.
Json ToJson(const Message& message) {
  const google::protobuf::Reflection& values = *message.GetReflection();
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    Json& value = object[field->name()] =
        field->is_repeated() ? Json::array() : SingleValue(message, field);
    for (int at = 0; field->is_repeated() && at < values.FieldSize(message, field); ++at) {
      value.push_back(field->enum_type() != nullptr
                          ? Json(EngineName(values.GetRepeatedEnumValue(message, field, at)))
                          : ToJson(values.GetRepeatedMessage(message, field, at)));
    }
  }
  return object;
}

class AdminStub final : public AdminClient {
 public:
  AdminStub(int socket, const char* path) : path_(path) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    stub_ = v1::Admin::NewStub(
        grpc::CreateCustomInsecureChannelFromFd("localhost", dup(socket), arguments));
  }

  Json Status() const override { return Call(&Stub::GetStatus); }

  // `fallbacks` is an object, as in the report of `exec`.
  Json Tenants() const override {
    Json result = Call(&Stub::ListTenants);
    for (Json& tenant : result["tenants"]) {
      for (const Json& count : std::exchange(tenant["fallbacks"], Json::object())) {
        tenant["fallbacks"][count["reason"].get<std::string>()] = count["cycles"];
      }
    }
    return result;
  }

  void Resume() const override { Call(&Stub::Resume); }

  Json Cycles(uint32_t limit, uint64_t tenant) const override {
    v1::ListCyclesRequest request;
    request.set_limit(limit);
    request.set_tenant_id(tenant);
    return Call(&Stub::ListCycles, request);
  }

  void Watch(uint64_t tenant, const std::function<void(const Json&)>& on_cycle) const override {
    v1::WatchCyclesRequest request;
    request.set_tenant_id(tenant);
    grpc::ClientContext context;
    const auto reader = stub_->WatchCycles(&context, request);
    for (v1::CycleRecord record; reader->Read(&record);) on_cycle(ToJson(record));
    Check({grpc::UNAVAILABLE, reader->Finish().error_message()});
  }

  void Evict(uint64_t tenant) const override {
    v1::EvictTenantRequest request;
    request.set_tenant_id(tenant);
    Call(&Stub::EvictTenant, request);
  }

  Json Drain(double seconds) const override {
    v1::DrainRequest request;
    request.set_time_limit_ms(std::llround(seconds * 1e3));
    return Call(&Stub::Drain, request, seconds);
  }

 private:
  void Check(const grpc::Status& status) const {
    if (status.error_code() == grpc::UNAVAILABLE ||
        status.error_code() == grpc::DEADLINE_EXCEEDED) {
      throw CommandError(kExitNoDaemon,
                         "the daemon on " + path_ + " does not answer: " + status.error_message());
    }
    if (!status.ok()) throw CommandError(kExitFailure, status.error_message());
  }

  template <typename Request, typename Response>
  Json Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
            const std::type_identity_t<Request>& request = {}, double seconds = 0) const {
    grpc::ClientContext context;
    context.set_deadline(
        std::chrono::system_clock::now() +
        std::chrono::milliseconds(std::llround((seconds + kPatienceSeconds) * 1e3)));
    Response response;
    Check(((*stub_).*method)(&context, request, &response));
    return ToJson(response);
  }

  const std::string path_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace

const AdminClient* gcoffload_admin_client(int socket, const char* path) {
  return new AdminStub(socket, path);
}

}  // namespace gcoffload::cli
