// The agents and the admin client are installed beside the client library.
#pragma once

#include <dlfcn.h>
#include <gcoffload.h>
#include <unistd.h>

#include <filesystem>

namespace gcoffload::cli {

inline std::string PathOfModule(const char* name) {
  Dl_info library{};
  dladdr(gco_version(), &library);
  std::string path = std::filesystem::canonical(library.dli_fname).replace_filename(name);
  if (access(path.c_str(), R_OK) != 0)
    throw std::system_error(errno, std::generic_category(), path);
  return path;
}

}  // namespace gcoffload::cli
