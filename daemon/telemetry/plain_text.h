// Makes any bytes safe to put in a log line, a terminal or a protobuf string.
#pragma once

#include <string>
#include <string_view>

namespace gcoffload::daemon {

// Keeps printable UTF-8, and writes each other byte as \xNN.
std::string PlainText(std::string_view bytes);

}  // namespace gcoffload::daemon
